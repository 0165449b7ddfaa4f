// A tensor is `{dtype, shape, data}`, with a typed array that holds every value exactly. Complex parts alternate.

export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
  complex64: Float32Array,
  complex128: Float64Array,
};
const BYTES_AT_ONCE = 2 ** 15;

export const isFloat = ({ dtype }) => dtype.startsWith("float");
export const isComplex = ({ dtype }) => dtype.startsWith("complex");
export const partsOf = (tensor) => (isComplex(tensor) ? 2 : 1);
export const sizeOf = ({ shape }) => shape.reduce((product, extent) => product * extent, 1);
export const bytesOf = (tensor) => sizeOf(tensor) * partsOf(tensor) * ARRAYS[tensor.dtype].BYTES_PER_ELEMENT;
export const describe = ({ dtype, shape }) => (shape.length ? `${dtype} [${shape.join(", ")}]` : dtype);

/** Without its axes of length 1. */
export const squeezed = (tensor) => ({ ...tensor, shape: tensor.shape.filter((extent) => extent !== 1) });

/** The elements as doubles, to draw them. Of a complex tensor, the magnitudes. */
export function magnitudes(tensor) {
  const { data } = tensor;
  if (isComplex(tensor)) return doubles(data.length / 2, (i) => Math.hypot(data[2 * i], data[2 * i + 1]));
  return data instanceof BigInt64Array ? Float64Array.from(data, Number) : data;
}

export const doubles = (length, at) => new Float64Array(length).map((_, i) => at(i));

/** Every `stride`th value, from `start`. */
export const strided = (values, start, stride) => doubles(values.length / stride, (i) => values[start + i * stride]);

/** The part at a flat `position` along the first `axes` axes. */
export function part(tensor, position, axes) {
  const shape = tensor.shape.slice(axes);
  const length = sizeOf({ shape }) * partsOf(tensor);
  return { dtype: tensor.dtype, shape, data: tensor.data.subarray(position * length, (position + 1) * length) };
}

/** The name of the element at a flat position, as in `w[1, 0]`. */
export function elementName(name, shape, position) {
  const index = shape.map((extent, axis) => Math.floor(position / sizeOf({ shape: shape.slice(axis + 1) })) % extent);
  return shape.length ? `${name}[${index.join(", ")}]` : name;
}

export function toBase64(bytes) {
  let text = "";
  for (let start = 0; start < bytes.length; start += BYTES_AT_ONCE) {
    text += String.fromCharCode(...bytes.subarray(start, start + BYTES_AT_ONCE));
  }
  return btoa(text);
}

export function fromBase64(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
}

export const decode = ({ dtype, shape, base64 = "" }) => ({
  dtype,
  shape,
  data: new ARRAYS[dtype](fromBase64(base64).buffer),
});

export const encode = ({ dtype, shape, data }) => ({
  dtype,
  shape,
  base64: toBase64(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)),
});

/** A reply's tensors by name. */
export const decodeAll = (tensors = {}) => new Map(Object.entries(tensors).map(([name, each]) => [name, decode(each)]));
