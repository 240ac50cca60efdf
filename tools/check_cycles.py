"""Fails if the package's files import each other in a cycle. Imports inside functions count."""

import graphlib
import sys

import grimp

graph = grimp.build_graph("anabranch", exclude_type_checking_imports=True, cache_dir=None)
imports = {name: graph.find_modules_directly_imported_by(name) - {name} for name in graph.modules}
try:
    graphlib.TopologicalSorter(imports).prepare()
except graphlib.CycleError as error:
    sys.exit(f"import cycle: {' -> '.join(reversed(error.args[1]))}")
