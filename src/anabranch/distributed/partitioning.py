"""Cuts one device's part out of a program.

A value is sent as soon as it is made, and received just before it is first read. Every part keeps
the program's order and every transfer has its own channel, so transfers alone cannot deadlock:
whatever a device waits for comes earlier in a run on one device.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anabranch.arrays.devices import Device
from anabranch.distributed.layout import Layout, Site, Transfer
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import INDEX, forget_sizes
from anabranch.passes.rewriting import Rewrite
from anabranch.primitives import communication


@dataclass(frozen=True)
class Part:
    """`region` takes the program's arguments and then `links`, and gives the results `results`."""

    device: Device
    region: Region
    links: tuple[Transfer | Node, ...]
    results: tuple[int, ...]


def part_of(program: Region, layout: Layout, device: Device) -> Part:
    cutter = _Cutter(layout, device)
    region = cutter.region(program, layout.result_sites, program.params)
    closed = Region([*region.params, *cutter.links.values()], region.nodes, region.results)
    results = tuple(at for at, site in enumerate(layout.result_sites) if device in site)
    # Tracing it again gives what was received sizes of its own.
    return Part(device, Rewrite().program(closed), tuple(cutter.links), results)


class _Cutter:
    def __init__(self, layout: Layout, device: Device) -> None:
        self.layout, self.device = layout, device
        self.links: dict[Transfer | Node, Value] = {}
        self.outgoing: dict[Value, list[Transfer]] = defaultdict(list)
        self.incoming: dict[Value, Transfer] = {}
        for transfer in layout.transfers:
            if transfer.source == device:
                self.outgoing[transfer.value].append(transfer)
            elif transfer.target == device:
                self.incoming[transfer.value] = transfer

    def link(self, user: Transfer | Node) -> Value:
        return self.links.setdefault(user, Value(INDEX))

    def sends(self, values: Iterable[Value]) -> list[Node]:
        return [
            Node(communication.send, [value, self.link(each)], [], _type(value), (), each.origin)
            for value in values
            for each in self.outgoing.get(value, ())
        ]

    def receive(self, transfer: Transfer, value: Value) -> Node:
        link = self.link(transfer)
        return Node(communication.receive, [link], [value], _type(value), (), transfer.origin)

    def region(
        self,
        region: Region,
        result_sites: Sequence[Site],
        params: Sequence[Value],
        lockstep: Sequence[Transfer] = (),
    ) -> Region:
        defined = [*region.params, *(value for node in region.nodes for value in node.outputs)]
        awaited = {value for value in defined if value in self.incoming}
        nodes = self.sends(params)

        def receive(values: Iterable[Value]) -> None:
            for value in values:
                if value in awaited:
                    awaited.remove(value)
                    nodes.append(self.receive(self.incoming[value], value))

        for node in self.layout.order[region]:
            if self.device in self.layout.sites[node]:
                receive(self.layout.reads[node][self.device])
                nodes.append(self.node(node))
                nodes += self.sends(node.outputs)
        pairs = zip(region.results, result_sites, strict=True)
        results = [value for value, site in pairs if self.device in site]
        receive(results)
        nodes += self.sends({transfer.value for transfer in lockstep})
        tokens = [transfer for transfer in lockstep if transfer.target == self.device]
        nodes += [self.receive(token, Value(token.value.type)) for token in tokens]
        return Region(params, nodes, results)

    def node(self, node: Node) -> Node:
        if not node.regions:
            link = [self.link(node)] if node.primitive is communication.collective else []
            inputs = [*node.inputs, *link]
            return Node(node.primitive, inputs, node.outputs, node.attrs, (), node.origin)
        homes = [self.layout.homes[output] for output in node.outputs]

        def kept(values: Sequence[Value]) -> list[Value]:
            return [v for v, home in zip(values, homes, strict=False) if self.device in home]

        lockstep = self.layout.lockstep.get(node, ())
        bodies = [
            self.region(region, homes, [*region.params[:1], *kept(region.params[1:])], lockstep)
            for region in node.regions
        ]
        is_split = len(self.layout.sites[node]) > 1 and any(body.has_effects for body in bodies)
        primitive = regions.loop if node.primitive is regions.map_ and is_split else node.primitive
        inputs = [node.inputs[0], *kept(node.inputs[1:])]
        return Node(primitive, inputs, kept(node.outputs), node.attrs, bodies, node.origin)


def _type(value: Value) -> dict[str, object]:
    return {"type": forget_sizes(value.type)}
