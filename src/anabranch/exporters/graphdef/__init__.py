"""Programs and dataflow graphs as GraphDefs that TensorFlow runs."""

from anabranch.exporters.graphdef import arrays, control, elementwise, lists

FAMILIES = (arrays, control, elementwise, lists)  # importing them fills RULES
