// Only markdown-it's parser is used. Elements are built from its tokens, so no text is ever read as HTML.
const markdownParser = window.markdownit({ html: false });

// Shows marked text as Markdown. Blocks that have not changed keep their elements, and with them any selection.
class MarkdownView {
  #element;
  #shown = []; // What each child was made from.

  constructor(element) {
    this.#element = element;
  }

  show({ text, flags }) {
    text = text.replace(/[\u0085\u2028\u2424]/g, "\n"); // Some releases of the parser count these as ends of lines.
    const environment = {};
    const blocks = topLevelBlocks(markdownParser.parse(text, environment));
    const references = JSON.stringify(environment.references); // A late definition changes earlier links.
    const lineStarts = [0, ...Array.from(text.matchAll(/\r\n?|\n/g), (match) => match.index + match[0].length)];
    const startOf = (line) => lineStarts[line] ?? text.length;
    blocks.forEach((tokens, index) => {
      const [start, end] = tokens[0].map.map(startOf);
      const source = { text: text.slice(start, end), flags: flags.slice(start, end) };
      if (this.#shown[index]?.text === source.text && this.#shown[index].references === references) return;
      this.#shown[index] = { text: source.text, references };
      const block = renderBlock(tokens, new SourceCursor(source), (line) => startOf(line) - start);
      const old = this.#element.children[index];
      old ? old.replaceWith(block) : this.#element.append(block);
    });
    this.#shown.length = blocks.length;
    while (this.#element.children.length > blocks.length) this.#element.lastChild.remove();
  }
}

function topLevelBlocks(tokens) {
  const blocks = [];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks.at(-1).push(token);
  }
  return blocks;
}

function renderBlock(tokens, cursor, startOfLine) {
  const open = [document.createDocumentFragment()];
  const spans = (text) => tintedSpans(cursor.take(text));
  const add = (token) => {
    if (token.hidden) return;
    if (token.map) cursor.skipTo(startOfLine(token.map[0] + (token.type === "fence")));
    if (token.type === "inline") {
      cursor.seek(token.content.split("\n", 1)[0]);
      token.children.forEach(add);
    } else if (token.nesting > 0) {
      open.push(open.at(-1).appendChild(containerFor(token)));
    } else if (token.nesting < 0) {
      open.pop();
      if (token.type === "link_close") cursor.skipLinkTarget();
    } else {
      open.at(-1).append(leafFor(token, spans));
      if (token.type === "image") cursor.skipLinkTarget();
    }
  };
  tokens.forEach(add);
  return open[0];
}

// The tag comes from the parser's rules, not from the text.
function containerFor(token) {
  if (token.type === "link_open") return linkTo(token.attrGet("href"));
  const element = make(token.tag);
  if (token.attrGet("start") !== null) element.start = token.attrGet("start");
  const alignment = token.attrGet("style")?.match(/left|center|right/);
  if (alignment) element.style.textAlign = alignment[0];
  return element;
}

function leafFor(token, spans) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return codeBlock(token.info.trim().split(/\s/)[0], token.content.replace(/\n$/, ""), spans);
    case "code_inline":
      return make("code", {}, spans(token.content));
    case "softbreak":
    case "hardbreak":
      return spans("\n");
    case "hr":
      return make("hr");
    case "image":
      // To load it would send its address, and whatever the model wrote there, to another site.
      return linkTo(token.attrGet("src"), "Image: ", token.content ? spans(token.content) : token.attrGet("src"));
    default:
      return spans(token.content);
  }
}

function linkTo(href, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return make("span", {}, ...children);
  return make("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

function codeBlock(language, code, spans) {
  const caption = make("figcaption", {}, make("span", {}, language), copyButton(() => code));
  return make("figure", { dir: "ltr" }, caption, make("pre", {}, make("code", {}, spans(code))));
}
