// Every page works as plain links and forms. This adds keys, live progress and forms that apply at once.
const typing = (node) => node.matches("input, textarea, select");

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (typing(event.target)) {
    if (event.target.closest(".ask") && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  const target = document.querySelector(`[data-keys~="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!target) return;
  event.preventDefault();
  if (typing(target)) target.focus();
  else target.click();
});

// A second press while the first is on its way would undo two votes, or start two runs.
let sending = false;
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (sending) event.preventDefault();
  sending = true;
});
addEventListener("pageshow", () => (sending = false));

addEventListener("change", ({ target }) => {
  if (target.matches("[data-instant] select")) target.form.submit();
});

// An estimate is of the prompts as they were when it was made.
addEventListener("input", ({ target }) => {
  if (target.name !== "max_cost") target.closest("[data-estimated]")?.querySelector(".estimate")?.remove();
});

const fetched = async (url) => new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");

// The server searches a large run a stretch at a time, so that matches show as they are found.
async function fill(list) {
  for (let next; list.children.length < list.dataset.size && (next = document.querySelector(".next")); ) {
    next.textContent = `Searching, past ${Number(new URL(next.href).searchParams.get("start")).toLocaleString()}…`;
    const page = await fetched(next.href);
    list.append(...page.querySelector(".pairs").children);
    next.parentElement.replaceWith(page.querySelector(".pager"));
  }
}
document.querySelectorAll("[data-size]").forEach(fill);

// The live part of a page is fetched again and again; once the page has no such part, it is over.
async function refresh(live) {
  try {
    if (!document.hidden) {
      const fresh = (await fetched(location.href)).querySelector("[data-live]");
      if (!fresh) return location.reload();
      if (fresh.innerHTML !== live.innerHTML) live.replaceChildren(...fresh.childNodes);
    }
    setTimeout(refresh, 500, live);
  } catch {
    const note = Object.assign(document.createElement("p"), { className: "alert" });
    note.textContent = "abjudge serve has stopped, so this page no longer changes.";
    live.before(note);
  }
}
for (const live of document.querySelectorAll("[data-live]")) setTimeout(refresh, 500, live);
