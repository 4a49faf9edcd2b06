// Renders the Markdown of answers that were left as written, when their pair is opened.
// It makes elements and text nodes, and never parses HTML, so nothing in an answer can load or run.
{
  const MOST_DEPTH = 20;
  const MARKS = { 1: ["em"], 2: ["strong"], 3: ["strong", "em"] };
  // An escape, code or emphasis. The bounds keep a line of unclosed marks from taking quadratic time.
  const SPAN = new RegExp(
    [
      /\\(?<escaped>[!-/:-@[-`{-~])/,
      /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
      /(?<mark>\*{1,3}|~~|(?<!\w)_{1,3})(?![\s*]|(?<=_)_)(?<inner>.{1,1000}?)(?<![\s*])\k<mark>(?!\*|(?<=_)\w)/,
    ].map((part) => part.source).join("|"),
    "g",
  );
  const FENCE = /^ *(`{3,}|~{3,})[^`]*$/;
  const HEADING = /^ {0,3}(#{1,6}) (.*)/;
  const RULE = /^ {0,3}([-*_])(?: ?\1){2,} *$/;
  const QUOTE = /^ {0,3}> ?/;
  const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
  const UNDER_HEADER = /^(?=.*\|)(?=.*-)[ |:-]+$/;

  const element = (tag, children = []) => {
    const node = document.createElement(tag);
    for (const child of children) node.append(child);
    return node;
  };

  const spans = (line) => {
    const nodes = [];
    let end = 0;
    for (const { 0: whole, index, groups } of line.matchAll(SPAN)) {
      const { escaped, code, mark, inner } = groups;
      nodes.push(line.slice(end, index));
      end = index + whole.length;
      if (!mark) nodes.push(escaped ?? element("code", [code]));
      else nodes.push(...(mark === "~~" ? ["s"] : MARKS[mark.length]).reduce((held, tag) => [element(tag, held)], spans(inner)));
    }
    return [...nodes, line.slice(end)];
  };

  const row = (tag, line) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    return element("tr", cells.map((cell) => element(tag, spans(cell.trim()))));
  };

  const blocks = (lines, depth) => {
    if (depth > MOST_DEPTH) return [lines.join("\n")];
    const nodes = [];
    let next = 0;
    const take = (belongs) => {
      const start = next;
      while (next < lines.length && belongs(lines[next])) next++;
      return lines.slice(start, next);
    };
    const atTable = (place) => lines[place].includes("|") && UNDER_HEADER.test(lines[place + 1] ?? "");
    const goesOn = (line) => line.trim() && !atTable(next) && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));

    while (next < lines.length) {
      const line = lines[next++];
      let found;
      if ((found = FENCE.exec(line))) {
        nodes.push(element("pre", [element("code", [take((own) => !own.trim().startsWith(found[1])).join("\n")])]));
        next++;
      } else if ((found = HEADING.exec(line))) {
        nodes.push(element(`h${found[1].length}`, spans(found[2])));
      } else if (RULE.test(line)) {
        nodes.push(element("hr"));
      } else if (QUOTE.test(line)) {
        const quoted = [line, ...take((own) => QUOTE.test(own))].map((own) => own.replace(QUOTE, ""));
        nodes.push(element("blockquote", blocks(quoted, depth + 1)));
      } else if ((found = ITEM.exec(line))) {
        const [marker, indent, start] = found;
        const tag = start ? "ol" : "ul";
        const rest = take((own) => !own.trim() || own.search(/\S/) > indent.length);
        const held = [line.slice(marker.length), ...rest.map((own) => own.slice(Math.min(marker.length, own.search(/\S|$/))))];
        if (nodes.at(-1)?.localName !== tag) nodes.push(Object.assign(element(tag), start && { start }));
        nodes.at(-1).append(element("li", blocks(held, depth + 1)));
      } else if (atTable(next - 1)) {
        next++;
        const body = take((own) => own.includes("|")).map((own) => row("td", own));
        nodes.push(element("table", [element("thead", [row("th", line)]), element("tbody", body)]));
      } else if (line.trim()) {
        nodes.push(element("p", [line, ...take(goesOn)].flatMap((own) => [element("br"), ...spans(own)]).slice(1)));
      }
    }
    return nodes;
  };

  // A toggle does not bubble, so it is caught on its way down.
  addEventListener("toggle", ({ target }) => {
    for (const raw of target.querySelectorAll("[data-markdown]")) {
      raw.replaceWith(Object.assign(element("div", blocks(raw.textContent.split("\n"), 0)), { className: "prose" }));
    }
  }, true);
}
