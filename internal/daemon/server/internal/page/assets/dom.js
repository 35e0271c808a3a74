// Building and updating elements. Strings only ever become text nodes.

const svgTags = new Set(["svg", "g", "path", "rect", "line", "circle", "text", "title"]);

// Control characters would be invisible, or reverse the text around them.
const invisible = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
const visible = (text) => text.replace(invisible, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// The children that are shown, so that a view can write `condition && element`.
const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(visible(String(child)))));

// h makes an element from "tag.class.class", optional attributes, and children.
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" ").trim());
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

// show gives parent these children, changing only what differs, so that a
// refresh keeps the reader's selection, focus and scrolling.
function show(parent, ...children) {
  const wanted = nodes(children);
  let have = parent.firstChild;
  for (const want of wanted) {
    const next = have?.nextSibling;
    if (!have) parent.append(want);
    else if (have.nodeName !== want.nodeName) have.replaceWith(want);
    else if (want instanceof Text) {
      if (have.data !== want.data) have.data = want.data;
    } else if (!have.isEqualNode(want)) {
      for (const name of have.getAttributeNames()) if (!want.hasAttribute(name)) have.removeAttribute(name);
      for (const { name, value } of want.attributes) if (have.getAttribute(name) !== value) have.setAttribute(name, value);
      show(have, [...want.childNodes]);
    }
    have = next;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
