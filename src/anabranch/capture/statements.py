"""Rewrites a function's statements into nested functions, called blocks, and calls of the runtime.

    if x > 0:                   def block1(): nonlocal y; y = x
        y = x                   def block2(): return returned(0)
    else:                 ->    def block3(): return returned(y + 1)
        return 0                outcome = if_(frame, x > 0, block1, block2)
    return y + 1                return result(then(frame, outcome, block3))

A block returns None if it ran to its end, and otherwise an `Exit`. What follows a statement that
may jump becomes a block too, since under a trace it may run only on some paths. Every node keeps
its line and columns. Generators keep their statements, as `yield` cannot move into a block.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from anabranch.capture import syntax, updates
from anabranch.capture.expressions import ExpressionRewriter
from anabranch.capture.sizes import mark_observers
from anabranch.capture.syntax import at, call, load, runtime, thunk, tuple_of, walk_scope

_CONTROL = (ast.If, ast.While, ast.For, ast.Match, ast.Assert)
_REWRITTEN = (*_CONTROL, ast.Call, ast.BoolOp, ast.IfExp, ast.Not, ast.Compare, ast.Subscript)
_ALSO_REWRITTEN = (ast.Raise, ast.Try, ast.AugAssign, ast.JoinedStr, ast.Attribute, ast.Pow)
_SEES_LOCALS = {"eval", "exec", "locals"}
_ITEM, _OUTCOME = f"{syntax.PREFIX}item", f"{syntax.PREFIX}outcome"


def rewrite(definition: ast.FunctionDef | ast.Lambda) -> bool:
    """Rewrites it in place. False if it is to run as it is."""
    needs_it = any(isinstance(n, _REWRITTEN + _ALSO_REWRITTEN) for n in syntax.walk([definition]))
    mark_observers(definition)
    if not (needs_it and FunctionRewriter(definition, set()).run()):
        return False
    syntax.fill_positions(definition)
    return True


class FunctionRewriter(ExpressionRewriter):
    def __init__(self, definition: Any, checked_outside: set[str]) -> None:
        self.definition = definition
        self.is_lambda = isinstance(definition, ast.Lambda)
        self.body = [definition.body] if self.is_lambda else definition.body
        self.nodes = list(walk_scope(self.body))
        self.kinds = set(map(type, self.nodes))
        parameters = syntax.parameter_names(definition.args)
        self.instance = parameters[0] if parameters else None
        self.globals = self.declared(ast.Global)
        self.nonlocals = self.declared(ast.Nonlocal)
        self.locals = syntax.stored_names(self.body) - self.globals - self.nonlocals
        self.unshared = self.locals - set(parameters)
        self.unread: set[ast.AST] = set()
        if self.holds(ast.AugAssign):
            self.unshared &= updates.unshared_names(self.body)
            self.unread = updates.unread_updates(self.body, self.locals - self.unshared)
        self.is_generator = self.holds(ast.Yield, ast.YieldFrom)
        jumps_in_finally = any(
            isinstance(n, ast.Try) and syntax.jumps(n.finalbody) for n in self.nodes
        )
        self.keeps_statements = self.is_generator or jumps_in_finally
        self.has_frame = self.holds(*_CONTROL, ast.NamedExpr) and not self.is_lambda
        self.checked = checked_outside | (self.locals if self.has_frame else set())
        self.reads = Counter(syntax.read_names(self.body) if self.holds(ast.For, ast.While) else ())
        self.numbers = itertools.count()
        self.in_block = False

    def declared(self, kind: Any) -> set[str]:
        return {name for node in self.nodes if isinstance(node, kind) for name in node.names}

    def holds(self, *kinds: type) -> bool:
        return not self.kinds.isdisjoint(kinds)

    def run(self) -> bool:
        definition = self.definition
        if any(isinstance(node, ast.Name) and node.id in _SEES_LOCALS for node in self.nodes):
            return False
        if self.is_lambda:
            if self.holds(ast.NamedExpr):
                return False
            definition.body = self.visit(definition.body)
            return True
        has_docstring = ast.get_docstring(definition, clean=False) is not None
        head = definition.body[:has_docstring] + self.declarations(self.nonlocals)
        # An annotation makes a name local, although only blocks assign to it.
        head += [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(self.locals)
        ]
        if self.has_frame:
            variables = thunk(tuple_of(map(load, sorted(self.locals))))
            frame = call("Frame", definition, variables)
            head.append(ast.Assign([ast.Name(syntax.FRAME, ast.Store())], frame))
        ending = at(ast.Return(None), definition.body[-1])
        definition.body = head + self.statements([*definition.body[has_docstring:], ending])
        return True

    def declarations(self, nonlocals: set[str]) -> list[ast.stmt]:
        found: list[ast.stmt] = [ast.Global(sorted(self.globals))] if self.globals else []
        return [*found, ast.Nonlocal(sorted(nonlocals))] if nonlocals else found

    def visit_FunctionDef(self, node: Any) -> ast.AST:
        defaults = node.args.defaults
        defaults[:] = map(self.visit, defaults)
        FunctionRewriter(node, self.checked).run()
        return node

    visit_Lambda = visit_FunctionDef

    def statements(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        if self.keeps_statements:
            return [self.visit(node) for node in body]
        done: list[ast.stmt] = []
        for number, node in enumerate(body):
            rest = list(body[number + 1 :])
            if isinstance(node, ast.Return | ast.Break | ast.Continue):
                return [*done, self.jump(node)]
            if isinstance(node, ast.Assert):
                node = _as_if(node)
            if isinstance(node, ast.If):
                rest = _move_into_branch(node, rest)
            may_jump = bool(syntax.jumps([node]))
            if isinstance(node, _CONTROL):
                outcome = getattr(self, f"lower_{type(node).__name__.lower()}")(node, done)
            elif may_jump:
                outcome = at(ast.Call(self.block([node], done, whole=True), [], []), node)
            else:
                done.append(self.visit(node))
                continue
            if may_jump:
                if rest:
                    outcome = call("then", node, self.frame(), outcome, self.block(rest, done))
                if not self.in_block:
                    outcome = call("result", node, outcome)
                return [*done, at(ast.Return(outcome), node)]
            done.append(at(ast.Expr(outcome), node))
        return done

    def jump(self, node: Any) -> ast.stmt:
        if not isinstance(node, ast.Return):
            return at(
                ast.Return(runtime("BROKE" if type(node) is ast.Break else "CONTINUED")), node
            )
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return at(ast.Return(call("returned", node, value) if self.in_block else value), node)

    def block(
        self,
        body: Sequence[ast.stmt],
        done: list[ast.stmt],
        params: Sequence[str] = (),
        whole: bool = False,
    ) -> ast.expr:
        """Adds a block to `done` and gives its name. `whole` is for one `with` or `try`."""
        if not body:
            return ast.Constant(None)
        name = f"{syntax.BLOCK}{next(self.numbers)}"
        head = self.declarations(syntax.stored_names(body) - self.globals)
        was_in_block, self.in_block = self.in_block, True
        inside = [self.visit(body[0])] if whole else self.statements(body)
        self.in_block = was_in_block
        done.append(syntax.define(name, params, head + inside, body[0]))
        return load(name)

    def lower_if(self, node: ast.If, done: list[ast.stmt]) -> ast.expr:
        blocks = self.block(node.body, done), self.block(node.orelse, done)
        return call("if_", node, self.frame(), self.test(node.test), *blocks)

    def facts(self, node: ast.While | ast.For, *header: ast.expr) -> ast.expr:
        """The fields of `carrying.Facts`."""
        inside = [*header, *node.body]
        assigned = syntax.stored_names(inside) & self.locals
        reads = Counter(syntax.read_names(inside))
        defines = any(isinstance(each, syntax.SCOPES) for each in walk_scope(inside))
        kept = {name for name in assigned if defines or self.reads[name] > reads[name]}
        targets = syntax.stored_names(header) if isinstance(node, ast.For) else set()
        leaves = bool(syntax.jumps(node.body) - {ast.Continue})
        fields: Any = (*(tuple(sorted(names)) for names in (assigned, kept, targets)), leaves)
        return ast.Constant(fields)

    def lower_while(self, node: ast.While, done: list[ast.stmt]) -> ast.expr:
        facts = self.facts(node, node.test)
        blocks = self.block(node.body, done), self.block(node.orelse, done)
        return call("while_", node, self.frame(), facts, thunk(self.test(node.test)), *blocks)

    def lower_for(self, node: ast.For, done: list[ast.stmt]) -> ast.expr:
        facts = self.facts(node, node.target)
        first = at(ast.Assign([node.target], load(_ITEM)), node.target)
        blocks = self.block([first, *node.body], done, [_ITEM]), self.block(node.orelse, done)
        return call("for_", node, self.frame(), facts, self.iterable(node.iter), *blocks)

    def lower_match(self, node: ast.Match, done: list[ast.stmt]) -> ast.expr:
        """Gives the fields of a `matching.Case` for each case."""
        cases = []
        for case in node.cases:
            keys, pattern = _keys(case.pattern), _Singletons().visit(case.pattern)
            matched = ast.match_case(pattern, None, [ast.Return(ast.Constant(True))])
            head = self.declarations(syntax.stored_names([case.pattern]) - self.globals)
            name = f"{syntax.BLOCK}{next(self.numbers)}"
            matcher = [*head, ast.Match(load(_ITEM), [matched])]
            done.append(syntax.define(name, [_ITEM], matcher, case.pattern))
            fields = [
                load(name),
                ast.Constant(None) if keys is None else thunk(tuple_of(keys)),
                thunk(self.test(case.guard)) if case.guard else ast.Constant(None),
                self.block(case.body, done),
            ]
            cases.append(tuple_of(fields))
        return call("match_", node, self.frame(), self.visit(node.subject), *cases)

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = node.guard and self.visit(node.guard)
        node.body = self.statements(node.body)
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        node.items = [self.visit(item) for item in node.items]
        node.body = self.statements(node.body)
        return node

    def visit_Try(self, node: Any) -> ast.AST:
        caught = [copy.deepcopy(h.type) or load("BaseException") for h in node.handlers]
        if node.orelse and syntax.jumps(node.body) and not self.keeps_statements:
            # The `else` runs on the paths where the body did not jump.
            body: list[ast.stmt] = []
            outcome = at(ast.Call(self.block(node.body, body), [], []), node)
            body.append(at(ast.Assign([ast.Name(_OUTCOME, ast.Store())], outcome), node))
            orelse: list[ast.stmt] = []
            rest = self.block(node.orelse, orelse)
            joined = call("then", node, self.frame(), load(_OUTCOME), rest)
            node.body, node.orelse = body, [*orelse, at(ast.Return(joined), node)]
        else:
            node.body, node.orelse = self.statements(node.body), self.statements(node.orelse)
        node.finalbody = self.statements(node.finalbody)
        for handler in node.handlers:
            handler.body = self.statements(handler.body)
        if caught:
            guard = call("Catching", node, thunk(tuple_of(caught)))
            node.body = [at(ast.With([ast.withitem(guard)], node.body), guard)]
            first = ast.ExceptHandler(call("uncatchable", node), None, [ast.Raise()])
            node.handlers.insert(0, at(first, guard))
        return node

    def visit_TryStar(self, node: Any) -> ast.AST:
        for part in (node, *node.handlers):
            part.body = self.statements(part.body)
        node.orelse, node.finalbody = self.statements(node.orelse), self.statements(node.finalbody)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and call("raised", node, node.exc)
        return node

    def visit_Global(self, node: ast.stmt) -> ast.AST:
        return at(ast.Pass(), node)  # every block starts with the declarations

    visit_Nonlocal = visit_Global

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        target = node.target
        if isinstance(target, ast.Attribute):
            target.value = call("Attributes", target, target.value)
        if not isinstance(target, ast.Name):
            return node
        current = self.visit(at(load(target.id), target))
        details = ast.Constant(type(node.op).__name__), ast.Constant(target.id in self.unshared)
        updated = call("augment", node, current, node.value, *details)
        if node in self.unread:
            updated = call("unread", node, updated, ast.Constant(target.id))
        return at(ast.Assign([target], updated), node)


class _Singletons(ast.NodeTransformer):
    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.AST:
        if node.value is None:
            return node
        return at(ast.MatchValue(runtime("TRUE" if node.value else "FALSE")), node)


def _as_if(node: ast.Assert) -> ast.If:
    error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
    failing = ast.BoolOp(
        ast.And(), [load("__debug__"), at(ast.UnaryOp(ast.Not(), node.test), node)]
    )
    at(failing.values[0], node)
    return at(ast.If(at(failing, node), [at(ast.Raise(at(error, node)), node)], []), node)


def _move_into_branch(node: ast.If, rest: list[ast.stmt]) -> list[ast.stmt]:
    """If one branch always jumps, what follows belongs to the other and needs no second test."""
    for jumping, other in (node.body, node.orelse), (node.orelse, node.body):
        if syntax.always_jumps(jumping):
            other += rest
            return []
    return rest


def _keys(pattern: ast.pattern) -> list[ast.expr] | None:
    """The values that a pattern stands for: none if it matches all, None if it is not so simple."""
    if isinstance(pattern, ast.MatchValue):
        return [copy.deepcopy(pattern.value)]
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        return []
    if isinstance(pattern, ast.MatchOr):
        parts = [_keys(part) for part in pattern.patterns]
        return [key for part in parts for key in part or ()] if all(parts) else None
    return None
