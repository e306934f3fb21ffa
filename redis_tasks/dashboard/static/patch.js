// Makes part of the page match a fresh copy of it. Nodes that both have stay in the document,
// so they keep their focus, scroll position and typed text.
"use strict";

// Return what identifies a node among its siblings. Siblings with one key are matched in order.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("id") ?? node.dataset.key ?? ""}`;
}

const hasFocus = (node) => node.contains(document.activeElement);

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element)) {
    node.nodeValue = fresh.nodeValue;
  } else if (!node.matches("input:not([type=hidden]), select, textarea")) {
    patchAttributes(node, fresh);
    patchChildren(node, fresh);
  }
}

function patchAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    // The user decides whether a <details> is open.
    if (!fresh.hasAttribute(name) && name !== "open") element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

function patchChildren(parent, fresh) {
  const before = [...parent.childNodes];
  const unmatched = Map.groupBy(before, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(keyOf(child))?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const node of [...unmatched.values()].flat()) {
    if (node.matches?.("[data-key]") && hasFocus(node)) {
      // A row that has left the list stays, struck out, until the focus leaves it.
      node.classList.add("gone");
      wanted.splice(before.indexOf(node), 0, node);
    } else {
      node.remove();
    }
  }
  // Moving a node drops its focus, so the other nodes move around the one that has it.
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || hasFocus(node)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
