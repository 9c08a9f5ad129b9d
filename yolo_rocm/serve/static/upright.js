// Browsers turn a photo upright as the server does, except that Chromium ignores a WebP's EXIF.

const ORIENTATION_TAG = 0x0112;
// By orientation, from 2: where the stored x and y axes point.
const AXES = [
  [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1],
  [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0],
];

const textAt = (view, at) => new TextDecoder().decode(view.buffer.slice(at, at + 4));

// Also erases it, so that a browser that does read it cannot turn the photo twice.
function takeOrientation(view) {
  let chunk = 12;
  while (textAt(view, chunk) !== "EXIF") {
    const length = view.getUint32(chunk + 4, true);
    chunk += 8 + length + (length % 2);
  }
  const tiff = chunk + (textAt(view, chunk + 8) === "Exif" ? 14 : 8);
  const isLittle = textAt(view, tiff).startsWith("II");
  let entry = tiff + view.getUint32(tiff + 4, isLittle) + 2;
  while (view.getUint16(entry, isLittle) !== ORIENTATION_TAG) entry += 12;
  const orientation = view.getUint16(entry + 8, isLittle);
  view.setUint16(entry + 8, 1, isLittle);
  return orientation;
}

export async function upright(file) {
  try {
    if ((await file.slice(8, 12).text()) !== "WEBP") return file;
    const view = new DataView(await file.arrayBuffer());
    const [a, b, c, d] = AXES[takeOrientation(view) - 2];
    const stored = await createImageBitmap(new Blob([view]));
    const [width, height] = a ? [stored.width, stored.height] : [stored.height, stored.width];
    const canvas = new OffscreenCanvas(width, height);
    const context = canvas.getContext("2d");
    context.setTransform(a, b, c, d, width / 2, height / 2);
    context.drawImage(stored, -stored.width / 2, -stored.height / 2);
    return await canvas.convertToBlob();
  } catch {
    return file; // It has no orientation to apply, so a search ran off its end.
  }
}
