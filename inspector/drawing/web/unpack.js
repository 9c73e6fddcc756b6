// Reads what inspector/drawing/packing.py wrote.

/** The fields of one packet, from a DataView or a Uint8Array. Null for an empty one. */
export function unpack(view) {
  if (!view?.byteLength) return null;
  const { buffer, byteOffset } = view;
  const length = new DataView(buffer, byteOffset).getUint32(0, true);
  const [fields, arrays] = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, byteOffset + 4, length)));
  let offset = byteOffset + 4 + length;
  for (const [name, kind, size] of arrays) {
    const bytes = buffer.slice(offset, (offset += 4 * size));
    fields[name] = kind === "f" ? new Float32Array(bytes) : new Int32Array(bytes);
  }
  return fields;
}
