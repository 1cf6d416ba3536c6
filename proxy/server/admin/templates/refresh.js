// Fetches this page again and swaps its main part in. A reload would clear the search box and lose the reader's place.
const main = document.querySelector("main");
const stale = document.querySelector("#stale");
let shown = main.innerHTML;

async function refresh() {
  const reply = await fetch(location.href, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(20000) });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main").innerHTML;
  if (fresh === shown || !getSelection().isCollapsed) return;
  const focused = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  main.innerHTML = shown = fresh;
  [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

(async () => {
  while (main.querySelector("[data-live]")) {
    await new Promise((wake) => setTimeout(wake, 3000));
    if (!document.hidden) stale.hidden = await refresh().then(() => true, () => false);
  }
})();
