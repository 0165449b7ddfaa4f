// Tensors in the service's store. A handle is `{dtype, shape}` with either a `ref` or its own `base64`.

import { toNpy } from "../tensors/formats.js";
import { decode, encode } from "../tensors/tensor.js";
import { get, post } from "./api.js";

const INLINE_CHARACTERS = 2 ** 20;

const fetched = new WeakMap();

export const handleOf = ({ dtype, shape, ref, base64 }) => (ref ? { dtype, shape, ref } : { dtype, shape, base64 });

/** The handle's tensor. */
export async function load(handle) {
  if (!handle.ref) return decode(handle);
  if (!fetched.has(handle)) fetched.set(handle, decode(await get(`v1/tensors/${handle.ref}?encoding=base64`)));
  return fetched.get(handle);
}

export const keep = async (tensor) => handleOf(await post("v1/tensors/file", toNpy(tensor)));

/** A handle that needs no service. */
export const embedded = async (handle) => (handle.ref ? encode(await load(handle)) : handle);

/** The handle as a request takes it. A large tensor would pass the limit on JSON, so it is stored first. */
export async function sendable(handle) {
  const { ref } = handle.base64?.length > INLINE_CHARACTERS ? await keep(decode(handle)) : handle;
  return ref ? { ref } : handle;
}
