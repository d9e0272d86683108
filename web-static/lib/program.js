// The loaded program, and lookups in it.

import { createContext, useContext } from "./html.js";
import { useRoute } from "./route.js";

export const ProgramContext = createContext(/** @type {Api.ProgramInfo} */ ({}));

export const useProgram = () => useContext(ProgramContext);

/** The id of the thunk in the route, if the program has it. */
export function useSelectedThunk() {
  const thunk = useRoute("thunk");
  return useProgram().thunks[thunk ?? -1] ? thunk : undefined;
}

/** Groups of thunk kinds that share a color, which is `--FAMILY` in the theme. */
export const FAMILIES = /** @type {const} */ ([
  "kernel",
  "library",
  "copy",
  "control",
  "queue",
  "collective",
]);

/** @type {Record<Api.ThunkKind, typeof FAMILIES[number]>} */
export const FAMILY_BY_KIND = {
  kernel: "kernel",
  custom: "kernel",
  "partition-id": "kernel",
  "replica-id": "kernel",
  dot: "library",
  convolution: "library",
  fft: "library",
  sort: "library",
  topk: "library",
  "custom-call": "library",
  "library-fusion": "library",
  copy: "copy",
  call: "control",
  "small-loop": "control",
  conditional: "control",
  while: "control",
  infeed: "queue",
  outfeed: "queue",
  "host-callback": "queue",
  collective: "collective",
  "async-start": "collective",
  "async-done": "collective",
};

/**
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 */
export const getParent = (program, thunk) =>
  program.sequences[program.thunks[thunk].sequence].parent;

/**
 * Outermost first.
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 */
export function getAncestors(program, thunk) {
  const ancestors = [];
  for (
    let parent = getParent(program, thunk);
    parent !== null;
    parent = getParent(program, parent)
  ) {
    ancestors.unshift(parent);
  }
  return ancestors;
}

/**
 * The last thunk nested in `thunk`, or itself. Thunks are in pre-order, so all between are nested too.
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 * @returns {number}
 */
export function getLastDescendant(program, thunk) {
  const last = program.thunks[thunk].children
    .flatMap((child) => program.sequences[child].thunks.slice(-1))
    .at(-1);
  return last === undefined ? thunk : getLastDescendant(program, last);
}

/**
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 * @returns {Api.Frame | undefined}
 */
export const getFrame = (program, thunk) => program.frames[program.thunks[thunk]?.source ?? -1];

/**
 * `train.py:12`.
 * @param {Api.Frame | undefined} frame
 */
export const formatLocation = (frame) =>
  frame ? `${frame.file.split(/[/\\]/).at(-1)}:${frame.line}` : "";
