"""Rewrites the expressions of one function into calls of the runtime."""

from __future__ import annotations

import ast
from typing import Any

from anabranch.capture.sizes import is_marked
from anabranch.capture.syntax import FRAME, at, call, load, thunk, tuple_of, walk_scope

_IDENTITY_AND_MEMBERSHIP = (ast.Is, ast.IsNot, ast.In, ast.NotIn)


def _suspends(node: ast.AST) -> bool:
    """A `yield` cannot move into a nested function."""
    return any(isinstance(n, ast.Yield | ast.YieldFrom | ast.Await) for n in walk_scope([node]))


class ExpressionRewriter(ast.NodeTransformer):
    """Each method returns what takes the place of its node."""

    checked: set[str]  # the variables that may be unusable after a staged branch or loop
    has_frame: bool
    is_generator: bool
    instance: str | None  # the first parameter, which `super()` means

    def visit(self, node: ast.AST) -> Any:
        rewritten = super().visit(node)
        return call("as_declared", node, rewritten) if is_marked(node) else rewritten

    def frame(self) -> ast.expr:
        return load(FRAME) if self.has_frame else ast.Constant(None)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth is wanted, so its operands may differ in type."""
        if isinstance(node, ast.BoolOp) and not self.stays(node):
            operands = [call("truth", value, self.test(value)) for value in node.values]
            return self.short_circuit(node, operands)
        return self.visit(node)

    def stays(self, node: ast.AST) -> bool:
        return self.is_generator and _suspends(node)

    def short_circuit(self, node: ast.BoolOp, operands: list[Any]) -> ast.expr:
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = call(name, node, self.frame(), operand, thunk(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if self.stays(node):
            return self.generic_visit(node)
        return self.short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return call("not_", node, self.test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if self.stays(node):
            return self.generic_visit(node)
        choices = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return call("choose", node, self.frame(), self.test(node.test), *choices)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_plain = len(node.ops) == 1 and not isinstance(node.ops[0], _IDENTITY_AND_MEMBERSHIP)
        if is_plain or self.stays(node):
            return self.generic_visit(node)
        links = [
            tuple_of([ast.Constant(type(op).__name__), thunk(self.visit(operand))])
            for op, operand in zip(node.ops, node.comparators, strict=True)
        ]
        return call("compare", node, self.frame(), self.visit(node.left), *links)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        return call("assign", node, thunk(load(node.target.id)), self.visit(node.value))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if isinstance(node.ctx, ast.Load) and node.id in self.checked:
            return call("read", node, node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            if not node.args and self.instance:
                node.args = [load("__class__"), load(self.instance)]
            return node
        self.generic_visit(node)
        for keyword in node.keywords:
            if keyword.arg == "out":
                keyword.value = call("overwritten", keyword.value, keyword.value)
        node.func = call("callee", node, node.func)
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a `for` goes over. Here `zip` and its kin keep their length and their tensors."""
        function = getattr(node, "func", None)
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if not isinstance(node, ast.Call) or name not in ("count", "enumerate", "reversed", "zip"):
            return self.visit(node)
        node.args = [self.iterable(arg) for arg in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        node.func = call("header_callee", node, self.visit(node.func))
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.ifs = [call("filter_", test, test) for test in node.ifs]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = call("with_property", node, node.value, ast.Constant(node.attr))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        name = "indexable" if isinstance(node.ctx, ast.Load) else "assignable"
        node.value = call(name, node, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str):
            node.right = call("shown", node, node.right)
            return call("sealed", node, node)
        if isinstance(node.op, ast.Pow) and not isinstance(node.right, ast.Constant):
            return call("power", node, node.left, node.right)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return call("sealed", node, self.generic_visit(node))  # type: ignore[arg-type]

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        node.value = call("shown", node.value, self.visit(node.value))
        if node.format_spec:
            self.generic_visit(node.format_spec)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node  # its methods are rewritten when they are called

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return at(ast.Pass(), node)
        return self.visit(at(ast.Assign([node.target], node.value), node))
