// The field numbers of onnx.proto that Heddle reads or writes, under that file's names.
#pragma once

namespace heddle::onnx {

struct ModelProto {
  enum {
    kIrVersion = 1,
    kProducerName = 2,
    kDocString = 6,
    kGraph = 7,
    kOpsetImport = 8,
    kMetadataProps = 14,
    kFunctions = 25
  };
};
struct OperatorSetIdProto {
  enum { kDomain = 1, kVersion = 2 };
};
struct GraphProto {
  enum { kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15 };
};
struct FunctionProto {
  enum {
    kName = 1,
    kInput = 4,
    kOutput = 5,
    kNode = 7,
    kOpsetImport = 9,
    kDomain = 10,
    kAttributeProto = 11,
    kOverload = 13
  };
};
struct NodeProto {
  enum {
    kInput = 1,
    kOutput = 2,
    kName = 3,
    kOpType = 4,
    kAttribute = 5,
    kDomain = 7,
    kOverload = 8,
    kMetadataProps = 9
  };
};
struct AttributeProto {
  enum {
    kName = 1,
    kF = 2,
    kI = 3,
    kS = 4,
    kT = 5,
    kG = 6,
    kFloats = 7,
    kInts = 8,
    kStrings = 9,
    kTensors = 10,
    kGraphs = 11,
    kTp = 14,
    kTypeProtos = 15,
    kType = 20,
    kRefAttrName = 21,
    kSparseTensor = 22,
    kSparseTensors = 23
  };
  enum Type {
    kTypeFloat = 1,
    kTypeInt,
    kTypeString,
    kTypeTensor,
    kTypeGraph,
    kTypeFloats,
    kTypeInts,
    kTypeStrings,
    kTypeType = 13
  };
};
struct ValueInfoProto {
  enum { kName = 1, kType = 2 };
};
struct TypeProto {
  enum { kTensorType = 1, kSequenceType = 4, kMapType = 5, kOptionalType = 9 };
  enum { kElemType = 1, kShape = 2 };  // Of its Tensor.
};
struct TensorShapeProto {
  enum { kDim = 1 };
  enum { kDimValue = 1, kDimParam = 2 };  // Of its Dimension.
};
struct TensorProto {
  enum {
    kDims = 1,
    kDataType = 2,
    kFloatData = 4,
    kInt32Data = 5,
    kInt64Data = 7,
    kName = 8,
    kRawData = 9,
    kDoubleData = 10,
    kUint64Data = 11,
    kExternalData = 13,
    kDataLocation = 14
  };
};
struct SparseTensorProto {
  enum { kValues = 1, kIndices = 2, kDims = 3 };
};
struct StringStringEntryProto {
  enum { kKey = 1, kValue = 2 };
};

}  // namespace heddle::onnx
