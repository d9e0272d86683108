// Decodes the timeline format of ui-web/src/packed.rs.

const ITEM_BYTES = 44;
const NO_SUBJECT = 2 ** 32 - 1;

/**
 * @param {Uint8Array} bytes
 * @returns {Api.Timeline}
 */
export function unpackTimeline(bytes) {
  const data = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  let offset = 4 + data.getUint32(0, true);
  /** @type {Api.PackedHead} */
  const { timeline, rows, kinds } = JSON.parse(new TextDecoder().decode(bytes.subarray(4, offset)));
  /** @param {number} length */
  const readRow = (length) => {
    /** @type {Api.TimelineItem[]} */
    const items = [];
    for (; items.length < length; offset += ITEM_BYTES) {
      const subject = data.getUint32(offset + 36, true);
      const flags = data.getUint8(offset + 43);
      items.push({
        start_ns: data.getFloat64(offset, true),
        end_ns: data.getFloat64(offset + 8, true),
        count: data.getFloat64(offset + 16, true),
        arg: data.getFloat64(offset + 24, true),
        busy: data.getFloat32(offset + 32, true),
        subject: subject === NO_SUBJECT ? null : subject,
        device: data.getUint16(offset + 40, true),
        kind: kinds[data.getUint8(offset + 42)],
        critical: (flags & 1) !== 0,
        failed: (flags & 2) !== 0,
        open: (flags & 4) !== 0,
      });
    }
    return items;
  };
  timeline.lanes.forEach((lane, index) => (lane.rows = rows[index].map(readRow)));
  return timeline;
}
