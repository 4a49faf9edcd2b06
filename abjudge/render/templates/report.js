// Filters, sorts and pages the pairs that are in the file. Without it they are all shown, the worst first.
const form = document.querySelector(".filters");
if (form) {
  const PAGE = 50;
  const list = document.querySelector(".pairs");
  const more = document.querySelector("#more");
  const pairs = [...list.children].map((node) => ({
    node,
    id: node.querySelector(".id").textContent,
    text: node.textContent.toLowerCase(),
  }));
  const byId = new Intl.Collator(undefined, { numeric: true }).compare;
  const orders = {
    worst: pairs,
    best: [...pairs].reverse(),
    id: [...pairs].sort((a, b) => byId(a.id, b.id)),
  };
  let room;

  const show = (wanted) => {
    room = wanted;
    const { search, sort, ...chosen } = Object.fromEntries(new FormData(form));
    const matching = orders[sort].filter(
      ({ node, text }) =>
        text.includes(search.trim().toLowerCase()) &&
        Object.entries(chosen).every(([name, value]) => !value || node.dataset[name] === value),
    );
    list.replaceChildren(...matching.slice(0, room).map(({ node }) => node));
    more.hidden = matching.length <= room;
    form.querySelector("output").value = `${matching.length.toLocaleString()} of ${pairs.length.toLocaleString()}`;
  };

  form.addEventListener("input", () => show(PAGE));
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => show(room + 4 * PAGE));
  list.addEventListener("click", ({ target }) => {
    for (const gap of target.closest(".pair")?.querySelectorAll("[data-shared]") ?? []) {
      gap.replaceWith(document.getElementById(`shared-${gap.dataset.shared}`).content.textContent);
    }
  });
  show(PAGE);
}

// Paper cannot be clicked, so the folded prompts and the first pairs open for it.
let opened = [];
addEventListener("beforeprint", () => {
  opened = document.querySelectorAll(":is(.prompt, .pair:nth-child(-n + 3)):not([open])");
  for (const details of opened) {
    details.open = true;
    details.dispatchEvent(new Event("toggle")); // the browser's own comes too late for the printer
  }
});
addEventListener("afterprint", () => {
  for (const details of opened) details.open = false;
});
