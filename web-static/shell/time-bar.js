// The controls for the viewed timestamp and the window length.

import { useSelector } from "../lib/observable.js";
import { session, useLive } from "../lib/connection.js";
import { formatTimestamp } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";
import {
  followLive,
  WINDOW_LENGTHS,
  rewindTo,
  toggleSnapshotPin,
  useWindowLength,
} from "../lib/view-time.js";
import { clamp } from "../lib/numbers.js";
import { useQuery } from "../lib/query.js";
import { replaceRoute, useRoute } from "../lib/route.js";
import { renderButton, renderIcon } from "../components/common.js";

const SLIDER_STEPS = 1000;
const KEY_STEPS = 25;

export function TimeBar() {
  const [timestampNs, live, { field, length }] = [useRoute("at"), useLive(), useWindowLength()];
  // While the view is pinned, the slider ends at the pinned snapshot.
  const pinnedStatus = useQuery("status", timestampNs === undefined ? null : { at_ns: undefined });
  const getBounds = () => pinnedStatus ?? session.value.status;
  const { start_ns, end_ns } = getBounds();
  const position =
    timestampNs === undefined
      ? SLIDER_STEPS
      : ((timestampNs - start_ns) / (end_ns - start_ns || 1)) * SLIDER_STEPS;
  const label = useSelector(session, ({ status }) =>
    timestampNs === undefined
      ? formatTimestamp(status.end_ns, live ? 1e9 : status.end_ns / 100)
      : formatTimestamp(timestampNs, end_ns / SLIDER_STEPS),
  );

  /** @param {number} step */
  const seekToStep = (step) => {
    const { start_ns, end_ns } = getBounds();
    if (step >= SLIDER_STEPS && !live) followLive();
    else rewindTo(start_ns + (end_ns - start_ns) * clamp(step / SLIDER_STEPS, 0, 1));
  };
  useKeys("Time", [
    {
      keys: [" "],
      description: "Hold the view while the program goes on; follow again",
      run: toggleSnapshotPin,
    },
    {
      keys: ["[", "]"],
      description: "Go back and forward in time",
      run: (forward) => seekToStep(position + (forward ? KEY_STEPS : -KEY_STEPS)),
    },
  ]);

  /** @param {{ currentTarget: HTMLInputElement }} event */
  const onSlide = (event) => seekToStep(event.currentTarget.valueAsNumber);
  /** @param {{ currentTarget: HTMLSelectElement }} event */
  const onLength = (event) =>
    replaceRoute({ [field]: event.currentTarget.value, start: undefined, end: undefined });
  const toggle =
    timestampNs === undefined
      ? live &&
        renderButton(html`${renderIcon("pause")}Hold view`, toggleSnapshotPin, {
          title: "The program goes on (Space)",
        })
      : renderButton(html`${renderIcon("play")}${live ? "Follow" : "To the end"}`, followLive, {
          title: "Space",
          pressed: true,
        });
  return html`
    <div class="time-bar" role="group" aria-label="Time">
      ${toggle}
      <input
        type="range"
        aria-label="Moment"
        aria-valuetext=${label}
        max=${SLIDER_STEPS}
        value=${position}
        onInput=${onSlide}
      />
      <span class="timestamp">${label}</span>
      <select aria-label="Time shown" value=${length} onChange=${onLength}>
        ${[...WINDOW_LENGTHS.keys()].map(
          (name) => html`
            <option value=${name}>${name === "all" ? "All time" : `Last ${name}`}</option>
          `,
        )}
      </select>
    </div>
  `;
}
