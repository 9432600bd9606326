import numpy as np
from onnx import helper, numpy_helper

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def model_of(nodes, inputs, opset=24, **constants):
    """`inputs` gives each one's dtype and shape. The last node's output is the model's."""
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.array(v), name) for name, v in constants.items()]
    output = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "test", described, [output], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def node(op, *inputs, output="y", **attributes):
    return helper.make_node(op, inputs, [output], **attributes)
