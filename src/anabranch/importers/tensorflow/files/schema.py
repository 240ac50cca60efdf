"""The part of TensorFlow's protobuf schema that we read and write.

It lives in a private descriptor pool, so it does not clash with TensorFlow in the same process.
All of GraphDef is declared, also what we never look at, so that a misspelt field in a text file
is an error and not a silent omission.
"""

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# In the order of their numbers. Adding REFERENCE_OFFSET gives the type of a reference to one.
TYPE_NAMES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2
    FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
    FLOAT4_E2M1FN
""".split()  # noqa: SIM905
REFERENCE_OFFSET = 100

_ENUMS = {
    "DataType": " ".join(
        [f"DT_{name}={code}" for code, name in enumerate(TYPE_NAMES)]
        + [f"DT_{name}_REF={REFERENCE_OFFSET + i}" for i, name in enumerate(TYPE_NAMES) if i]
    ),
    "FullTypeId": """
        TFT_UNSET=0 TFT_VAR=1 TFT_ANY=2 TFT_PRODUCT=3 TFT_NAMED=4 TFT_FOR_EACH=20 TFT_CALLABLE=100
        TFT_TENSOR=1000 TFT_ARRAY=1001 TFT_OPTIONAL=1002 TFT_LITERAL=1003 TFT_ENCODED=1004
        TFT_SHAPE_TENSOR=1005 TFT_BOOL=200 TFT_UINT8=201 TFT_UINT16=202 TFT_UINT32=203
        TFT_UINT64=204 TFT_INT8=205 TFT_INT16=206 TFT_INT32=207 TFT_INT64=208 TFT_HALF=209
        TFT_FLOAT=210 TFT_DOUBLE=211 TFT_COMPLEX64=212 TFT_COMPLEX128=213 TFT_STRING=214
        TFT_BFLOAT16=215 TFT_DATASET=10102 TFT_RAGGED=10103 TFT_ITERATOR=10104
        TFT_MUTEX_LOCK=10202 TFT_LEGACY_VARIANT=10203""",
}

# A field is `name=number:type`. The type may be `[element]` or `{key,value}`, and `|type` puts
# the field in the message's one `oneof`, which is called `kind`.
_MESSAGES = {
    # Tensors
    "Dim": "size=1:int64 name=2:string",
    "Shape": "dim=2:[Dim] unknown_rank=3:bool",
    "Tensor": """
        dtype=1:DataType tensor_shape=2:Shape version_number=3:int32 tensor_content=4:bytes
        float_val=5:[float] double_val=6:[double] int_val=7:[int32] string_val=8:[bytes]
        scomplex_val=9:[float] int64_val=10:[int64] bool_val=11:[bool] dcomplex_val=12:[double]
        half_val=13:[int32] resource_handle_val=14:[Handle] variant_val=15:[Variant]
        uint32_val=16:[uint32] uint64_val=17:[uint64] float8_val=18:bytes""",
    "Variant": "type_name=1:string metadata=2:bytes tensors=3:[Tensor]",
    "Handle": """
        device=1:string container=2:string name=3:string hash_code=4:uint64
        maybe_type_name=5:string dtypes_and_shapes=6:[HandleData]""",
    "HandleData": "dtype=1:DataType shape=2:Shape",
    # Graphs
    "AttrValue": """
        list=1:|AttrList s=2:|bytes i=3:|int64 f=4:|float b=5:|bool type=6:|DataType
        shape=7:|Shape tensor=8:|Tensor placeholder=9:|string func=10:|FunctionName""",
    "AttrList": """
        s=2:[bytes] i=3:[int64] f=4:[float] b=5:[bool] type=6:[DataType] shape=7:[Shape]
        tensor=8:[Tensor] func=9:[FunctionName]""",
    "FunctionName": "name=1:string attr=2:{string,AttrValue}",
    "FullType": "type_id=1:FullTypeId args=2:[FullType] s=3:|string i=4:|int64",
    "NodeHistory": "original_node_names=1:[string] original_func_names=2:[string]",
    "NodeDef": """
        name=1:string op=2:string input=3:[string] device=4:string attr=5:{string,AttrValue}
        experimental_debug_info=6:NodeHistory experimental_type=7:FullType""",
    "Versions": "producer=1:int32 min_consumer=2:int32 bad_consumers=3:[int32]",
    "GraphDef": """
        node=1:[NodeDef] library=2:Library version=3:int32 versions=4:Versions
        debug_info=5:DebugInfo""",
    "DebugInfo": """
        files=1:[string] traces=2:{string,Trace} frames_by_id=4:{fixed64,Frame}
        name_to_trace_id=5:{string,fixed64} traces_by_id=6:{fixed64,Trace}""",
    "Trace": "file_line_cols=1:[Frame] frame_id=2:[fixed64]",
    "Frame": "file_index=1:int32 line=2:int32 col=3:int32 func=4:string code=5:string",
    # Functions
    "Library": """
        function=1:[FunctionDef] gradient=2:[Gradient]
        registered_gradients=3:[RegisteredGradient]""",
    "Gradient": "function_name=1:string gradient_func=2:string",
    "RegisteredGradient": "gradient_func=1:string registered_op_type=2:string",
    "FunctionDef": """
        signature=1:OpDef node_def=3:[NodeDef] ret=4:{string,string} attr=5:{string,AttrValue}
        control_ret=6:{string,string} arg_attr=7:{uint32,ArgAttrs}
        resource_arg_unique_id=8:{uint32,uint32}""",
    "ArgAttrs": "attr=1:{string,AttrValue}",
    "OpDef": """
        name=1:string input_arg=2:[ArgDef] output_arg=3:[ArgDef] attr=4:[AttrDef] summary=5:string
        description=6:string deprecation=8:Deprecation is_aggregate=16:bool is_stateful=17:bool
        is_commutative=18:bool allows_uninitialized_input=19:bool control_output=20:[string]
        is_distributed_communication=21:bool""",
    "ArgDef": """
        name=1:string description=2:string type=3:DataType type_attr=4:string number_attr=5:string
        type_list_attr=6:string handle_data=7:[HandleData] is_ref=16:bool
        experimental_full_type=17:FullType""",
    "AttrDef": """
        name=1:string type=2:string default_value=3:AttrValue description=4:string
        has_minimum=5:bool minimum=6:int64 allowed_values=7:AttrValue""",
    "Deprecation": "version=1:int32 explanation=2:string",
    # Saved models
    "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:[MetaGraphDef]",
    "MetaGraphDef": """
        meta_info_def=1:MetaInfo graph_def=2:GraphDef saver_def=3:Saver
        collection_def=4:{string,Collection} signature_def=5:{string,Signature}
        asset_file_def=6:[Asset] object_graph_def=7:ObjectGraph""",
    "MetaInfo": "tags=4:[string]",
    "Saver": "restore_op_name=3:string",
    "Collection": "node_list=1:NodeList any_list=5:PackedList",
    "PackedList": "value=1:[Packed]",
    "Packed": "value=2:bytes",
    "Asset": "tensor_info=1:TensorInfo filename=2:string",
    "NodeList": "value=1:[string]",
    "Signature": """
        inputs=1:{string,TensorInfo} outputs=2:{string,TensorInfo} defaults=4:{string,Tensor}""",
    "TensorInfo": """
        name=1:string dtype=2:DataType tensor_shape=3:Shape coo_sparse=4:SparseInfo
        composite_tensor=5:CompositeInfo""",
    "SparseInfo": """
        values_tensor_name=1:string indices_tensor_name=2:string
        dense_shape_tensor_name=3:string""",
    "CompositeInfo": "components=2:[TensorInfo]",
    "ObjectGraph": "nodes=1:[SavedObject] concrete_functions=2:{string,SavedFunction}",
    "SavedObject": "captured_tensor=12:CapturedTensor",
    "CapturedTensor": "name=1:string concrete_function=2:string",
    "SavedFunction": "bound_inputs=2:[int32] output_signature=4:Structure",
    "Structure": "none_value=1:Nothing list_value=51:Structures tuple_value=52:Structures",
    "Structures": "values=1:[Structure]",
    "Nothing": "",
    # Examples
    "Example": "features=1:Features",
    "SequenceExample": "features=1:Features lists=2:FeatureLists",
    "Features": "feature=1:{string,Feature}",
    "FeatureLists": "feature_list=1:{string,FeatureList}",
    "FeatureList": "feature=1:[Feature]",
    "Feature": "bytes_list=1:|Strings float_list=2:|Floats int64_list=3:|Integers",
    "Strings": "value=1:[bytes]",
    "Floats": "value=1:[float]",
    "Integers": "value=1:[int64]",
    # Checkpoints
    "CheckpointState": "model_checkpoint_path=1:string",
    "BundleHeader": "num_shards=1:int32 endianness=2:int32",
    "BundleEntry": """
        dtype=1:DataType shape=2:Shape shard_id=3:int32 offset=4:int64 size=5:int64
        crc32c=6:fixed32 slices=7:[Slice]""",
    "Slice": "extent=1:[Extent]",
    "Extent": "start=1:int64 length=2:|int64",
}

_Field = descriptor_pb2.FieldDescriptorProto
_PACKAGE = "anabranch"


def new_message(name: str) -> Any:
    return _message_class(name)()


@cache
def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tf.proto", package=_PACKAGE, syntax="proto3")
    for name, members in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for member, number in re.findall(r"(\w+)=(\d+)", members):
            enum.value.add(name=member, number=int(number))
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in re.findall(r"(\w+)=(\d+):(\S+)", fields):
            _add_field(message, field, int(number), kind)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def _add_field(message: Any, name: str, number: int, kind: str) -> None:
    label = _Field.LABEL_REPEATED if kind[0] in "[{" else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    if kind[0] == "|":
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
    element = kind.strip("[]{}|")
    if kind[0] == "{":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        key, value = element.split(",")
        _add_field(entry, "key", 1, key)
        _add_field(entry, "value", 2, value)
        element = f"{message.name}.{entry.name}"
    if element.islower():
        field.type = getattr(_Field, f"TYPE_{element.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if element in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{element}"
