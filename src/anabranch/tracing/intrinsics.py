"""Forward declarations of the primitives that tracing itself emits.

`primitives/` defines them. It is built on tracing, and its families use each other in their
derivatives, so these names are what keeps the imports free of cycles.
"""

from anabranch.ir.primitive import declare

add = declare("add")
bitwise_and = declare("and")
broadcast = declare("broadcast")
concat = declare("concat")
convert = declare("convert")
equal = declare("equal")
gather = declare("gather")
less_equal = declare("less_equal")
list_clear = declare("list_clear")
list_empty = declare("list_empty")
list_get = declare("list_get")
list_has = declare("list_has")
list_length = declare("list_length")
list_resize = declare("list_resize")
list_set = declare("list_set")
minimum = declare("minimum")
reduce = declare("reduce")
require = declare("require")
reshape = declare("reshape")
select = declare("select")
size = declare("size")
slice_ = declare("slice")
update_slice = declare("update_slice")
