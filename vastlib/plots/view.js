// Draws each View of view.py: builds its controls, and selects the traces and values that match their state.
"use strict";

const GLYPHS = { circle: "●", square: "■", diamond: "◆", "triangle-up": "▲", "triangle-down": "▼", cross: "✚" };

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// After Back or a reload, a browser restores form values without firing an event, so the control would disagree with
// the plot. `autocomplete="off"` excludes it from that restoration.
function appendControl(parent, tag, properties = {}) {
  return appendElement(parent, tag, { ...properties, autocomplete: "off" });
}

function applyTheme(layout) {
  const isDark = document.documentElement.dataset.theme === "dark";
  const lineColors = { gridcolor: isDark ? "#343a42" : "#e6e8eb", zerolinecolor: isDark ? "#59616b" : "#c4c8cd" };
  return {
    margin: { l: 46, r: 8, t: 6, b: 38 },
    ...layout,
    xaxis: { ...lineColors, fixedrange: true, ...layout.xaxis },
    yaxis: { ...lineColors, fixedrange: true, ...layout.yaxis },
    font: { color: isDark ? "#ced6dd" : "#222832", size: 12 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
  };
}

// Returns the function that updates the slider from `state`.
function appendSlider(root, spec, state, matchesState, drawPanels) {
  const row = appendElement(root, "div", { className: "vast-slider-row" });
  const playButton = appendElement(row, "button", { textContent: "Play", className: "vast-play" });
  const slider = appendElement(row, "div", { className: "vast-slider" });
  const input = appendControl(slider, "input", { type: "range", min: 0, ariaLabel: spec.slider.label });
  const marks = appendElement(slider, "div", { className: "vast-marks" });
  const stepLabel = appendElement(row, "output");
  const frameMilliseconds = spec.slider.step_labels.length ? 600 : 180;
  let timer = null;
  let lastStep = 0;
  const showStep = (step) => { state.step = step; drawPanels(); };
  const stopPlayback = () => { clearInterval(timer); timer = null; playButton.textContent = "Play"; };
  input.oninput = () => { stopPlayback(); showStep(Number(input.value)); };
  playButton.onclick = () => {
    if (timer) return stopPlayback();
    if (state.step >= lastStep) showStep(0);
    playButton.textContent = "Pause";
    timer = setInterval(() => (state.step < lastStep ? showStep(state.step + 1) : stopPlayback()), frameMilliseconds);
  };
  const markButtons = spec.slider.marks.map(([label, step]) =>
    appendElement(marks, "button", { textContent: label, onclick: () => { stopPlayback(); showStep(step); } }));

  return () => {
    const activeTracks = spec.tracks.filter((track) => matchesState(track.condition));
    lastStep = Math.max(...activeTracks.map((track) => spec.series[track.values].length)) - 1;
    state.step = Math.min(state.step, lastStep);
    Object.assign(input, { max: lastStep, value: state.step });
    stepLabel.textContent = `${spec.slider.label} ${spec.slider.step_labels[state.step] ?? state.step}`;
    spec.slider.marks.forEach(([, step, condition], index) => {
      markButtons[index].hidden = !matchesState(condition);
      markButtons[index].style.left = `calc(8px + (100% - 16px) * ${step / Math.max(lastStep, 1)})`;
    });
  };
}

function buildView(root) {
  const spec = JSON.parse(root.querySelector("script").textContent);
  root.replaceChildren();
  const state = { step: spec.slider?.value ?? 0 };
  const matchesState = (condition) => Object.entries(condition ?? {}).every(([label, value]) => state[label] === value);
  const toolbar = appendElement(root, "div", { className: "vast-controls" });
  const legend = appendElement(root, "div", { className: "vast-controls" });

  for (const dropdown of spec.dropdowns) {
    const select = appendControl(appendElement(toolbar, "label", { textContent: dropdown.label }), "select");
    for (const option of dropdown.options) appendElement(select, "option", { textContent: option });
    state[dropdown.label] = select.value = dropdown.value;
    if (dropdown.options.length === 1) select.parentElement.remove();
    select.onchange = () => { state[dropdown.label] = select.value; drawPanels(); };
  }
  for (const toggle of spec.toggles) {
    const marker = toggle.legend_marker;
    const label = appendElement(marker ? legend : toolbar, "label");
    const checkbox = appendControl(label, "input", { type: "checkbox", checked: toggle.value });
    if (marker) appendElement(label, "b", { textContent: GLYPHS[marker.symbol] }).style.color = marker.color;
    label.append(toggle.label);
    state[toggle.label] = toggle.value;
    checkbox.onchange = () => { state[toggle.label] = checkbox.checked; drawPanels(); };
  }
  if (spec.download) {
    const href = URL.createObjectURL(new Blob([spec.download[1]], { type: "text/csv" }));
    appendElement(toolbar, "a", { textContent: "Download the data", href, download: spec.download[0] });
  }
  const updateSlider = spec.slider && appendSlider(root, spec, state, matchesState, drawPanels);

  const grid = appendElement(root, "div", { className: "vast-grid" });
  let cell;
  const panelElements = spec.panels.map((panel, panelIndex) => {
    if (panelIndex % spec.stack_size === 0) cell = appendElement(grid, "div");
    const title = appendElement(cell, "div", { className: "vast-title" });
    const plot = appendElement(cell, "div");
    plot.style.height = `${panel.layout.height}px`;
    return { title, plot };
  });

  function drawPanels() {
    if (updateSlider) updateSlider();
    spec.panels.forEach((panel, panelIndex) => {
      const traces = panel.data.map((trace) => ({ ...trace, marker: { ...trace.marker } }));
      for (const track of spec.tracks) {
        if (track.panel_index !== panelIndex || !matchesState(track.condition)) continue;
        const values = spec.series[track.values];
        const trace = traces[track.trace_index];
        const [key, nestedKey] = track.attribute.split(".");
        (nestedKey ? trace[key] : trace)[nestedKey ?? key] = values[Math.min(state.step, values.length - 1)];
      }
      const { title, plot } = panelElements[panelIndex];
      title.textContent = panel.title.replace(/\{(.+?)\}/g, (_, label) => state[label]);
      const config = { displayModeBar: false, responsive: true };
      Plotly.react(plot, traces.filter((trace) => matchesState(trace.meta)), applyTheme(panel.layout), config);
    });
  }
  drawPanels();
  new MutationObserver(drawPanels).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}

document.addEventListener("DOMContentLoaded", () => document.querySelectorAll(".vast-view").forEach(buildView));
