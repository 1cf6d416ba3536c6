// Fetches this page again and swaps its main part in. A reload would clear the search box and lose the reader's place.
const main = document.querySelector("main");
const stale = document.querySelector("#stale");
const updates = document.querySelector("#updates");
const updatedAt = updates.querySelector("time");
const kept = document.querySelector("#kept");
const pause = updates.querySelector("button");
let shown = main.innerHTML;
let paused = false;

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});

// Many links share an address, so a link is known by its address within the nearest element that has an id.
function counterpart(element, root) {
  if (element.id) return root.querySelector(`#${CSS.escape(element.id)}`);
  const alike = (within) =>
    [...within.querySelectorAll("a")].filter(
      (other) => other.href === element.href && other.closest("[id]")?.id === element.closest("[id]")?.id,
    );
  return alike(root)[alike(main).indexOf(element)];
}

// What must not move on the screen when the parts above it grow or shrink, as the list of open turns does.
function anchor(focused) {
  const box = (element) => element.getBoundingClientRect();
  if (focused && box(focused).top >= 0 && box(focused).top < innerHeight) return focused;
  return scrollY > 0 && [...main.querySelectorAll("section[id]")].find((section) => box(section).bottom > 0);
}

// Returns false, and leaves the page as it is, if the reader would lose their selection or their place on the keyboard.
function swapIn(fresh) {
  const html = fresh.innerHTML;
  if (html === shown) return true;
  document.adoptNode(fresh);
  const focused = main.contains(document.activeElement) && document.activeElement;
  const successor = focused && counterpart(focused, fresh);
  if (!getSelection().isCollapsed || (focused && !successor && focused.matches(":focus-visible"))) return false;
  const oldAnchor = anchor(successor && focused);
  const newAnchor = oldAnchor && counterpart(oldAnchor, fresh);
  const top = oldAnchor && oldAnchor.getBoundingClientRect().top;
  shown = html;
  main.replaceChildren(...fresh.childNodes);
  if (successor) successor.focus({ preventScroll: true });
  if (newAnchor) scrollBy(0, newAnchor.getBoundingClientRect().top - top);
  return true;
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(15000) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (paused) return;
  kept.hidden = swapIn(page.querySelector("main"));
  if (kept.hidden) updatedAt.textContent = page.querySelector("time").textContent;
}

(async () => {
  while (main.querySelector("[data-live]")) {
    updates.hidden = false;
    await new Promise((wake) => setTimeout(wake, 3000));
    if (!paused && !document.hidden) stale.hidden = await refresh().then(() => true, () => false);
  }
  updates.hidden = true;
})();
