// An attachment is { name, url } for an image, with a data URL, or { name, text }.
const MOST_TEXT_BYTES = 4 << 20;

async function readAttachment(file) {
  const { name } = file;
  if (/^image\/(png|jpeg|webp|gif)$/.test(file.type)) return { name, url: await dataUrlOf(file) };
  if (file.size > MOST_TEXT_BYTES) throw new Error(`${name} is too large. A text file can have 4 MiB.`);
  const text = decodeText(await file.arrayBuffer());
  if (text === null) throw new Error(`${name} is neither UTF-8 text nor a PNG, JPEG, WebP or GIF image.`);
  return { name, text };
}

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onloadend = () => (reader.error ? reject(reader.error) : resolve(reader.result));
    reader.readAsDataURL(file);
  });
}

function decodeText(bytes) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

function previewOf({ name, url }) {
  return url ? make("img", { src: url, alt: name }) : make("span", { className: "file" }, name);
}
