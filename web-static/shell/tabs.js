// The list of views and the tab bar.

import { html } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";
import { pushRoute, useRoute } from "../lib/route.js";
import { renderLink } from "../components/common.js";
import { Branches } from "../views/branches.js";
import { Conflicts } from "../views/conflicts.js";
import { Overview } from "../views/overview.js";
import { Queues } from "../views/queues.js";
import { Streams } from "../views/streams.js";
import { Why } from "../views/why.js";
import { createLazyView } from "./lazy-view.js";

const Timeline = createLazyView(
  async () => (await import("../views/timeline/timeline.js")).Timeline,
);
const Thunks = createLazyView(async () => (await import("../views/thunks.js")).Thunks);
const Graph = createLazyView(async () => (await import("../views/graph/graph.js")).Graph);
const Memory = createLazyView(async () => (await import("../views/memory/memory.js")).Memory);
const Compare = createLazyView(async () => (await import("../views/compare.js")).Compare);

const VIEWS = [
  { id: "overview", title: "Overview", key: "1", View: Overview },
  { id: "timeline", title: "Timeline", key: "2", View: Timeline },
  { id: "thunks", title: "Thunks", key: "3", View: Thunks },
  { id: "queues", title: "Queues", key: "4", View: Queues },
  { id: "branches", title: "Branches", key: "5", View: Branches },
  { id: "conflicts", title: "Conflicts", key: "6", View: Conflicts },
  { id: "streams", title: "Streams", key: "7", View: Streams },
  { id: "why", title: "Why", key: "8", View: Why },
  { id: "graph", title: "Graph", key: "g", View: Graph },
  { id: "memory", title: "Memory", key: "v", View: Memory },
  { id: "compare", title: "Compare", key: "c", View: Compare },
];

function useView() {
  const id = useRoute("view");
  return VIEWS.find((view) => view.id === id) ?? VIEWS[0];
}

/** @param {typeof VIEWS} views */
const createViewBinding = (views) => ({
  keys: views.map((view) => view.key),
  description: views.map((view) => view.title).join(", "),
  run: (/** @type {number} */ index) => pushRoute({ view: views[index].id }),
});

/** Focuses the view's first table, for an arrow key outside the canvases and the tree. */
function focusTable() {
  const row =
    document.querySelector("main tr[aria-current][tabindex]") ??
    document.querySelector("main tr[tabindex]");
  if (!(row instanceof HTMLElement)) return;
  row.focus();
  row.click();
}

export function Tabs() {
  const current = useView();
  useKeys("Views", [VIEWS.slice(0, 4), VIEWS.slice(4, 8), VIEWS.slice(8)].map(createViewBinding));
  useKeys("Tables", [
    {
      keys: ["ArrowUp", "ArrowDown", "k", "j"],
      description: "Select the row above or below",
      run: focusTable,
    },
  ]);
  const tabs = VIEWS.map(
    (view) => html`
      <li aria-current=${view === current ? "page" : undefined}>
        ${renderLink({ view: view.id }, view.title, `Key ${view.key.toUpperCase()}`)}
      </li>
    `,
  );
  return html`
    <nav aria-label="Views">
      <ul>${tabs}</ul>
    </nav>
  `;
}

export function CurrentView() {
  const { id, title, View } = useView();
  return html`<main key=${id} class="view-${id}" aria-label=${title}><${View} /></main>`;
}
