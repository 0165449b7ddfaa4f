// Tensors as the service sends them, `{dtype, shape, data}`, and as people type them: nested lists.

export function toNested({ shape, data }) {
  if (!shape.length) return data[0];
  const [length, ...rest] = shape;
  const stride = data.length / length;
  return Array.from({ length }, (_, i) => toNested({ shape: rest, data: data.slice(i * stride, (i + 1) * stride) }));
}

export function fromNested(value, dtype) {
  const shape = [];
  for (let level = value; Array.isArray(level); level = level[0]) shape.push(level.length);
  return { dtype, shape, data: value.flat(Infinity) };
}

export const isFloat = ({ dtype }) => dtype.startsWith("float");

export const describe = ({ dtype = "float32", shape = [] }) =>
  shape.length ? `${dtype} [${shape.join(", ")}]` : dtype;

export function formatNumber(value, digits = 6) {
  if (!Number.isFinite(value) || (Number.isInteger(value) && Math.abs(value) < 1e7)) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e7 ? rounded.toExponential() : String(rounded);
}
