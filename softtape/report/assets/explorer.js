// One stock-day's decisions, which the reader can change. Data reaches the page only as text.
(() => {
  "use strict";
  const MINIMUM_DECISIONS = 5;
  const root = document.currentScript.parentElement;
  const part = (role) => root.querySelector(`[data-role="${role}"]`);
  const arms = JSON.parse(root.querySelector('[type="application/json"]').textContent);
  let day, actions;

  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const percent = (share) => `${Math.round(100 * share)}%`;
  const isValid = (i) => day.action[i] !== null && day.return_bps[i] !== null;
  const bps = (value) =>
    value === null ? "n/a" : value.toFixed(1).replace(/^-(0\.0)$/, "$1").replace("-", "−");

  function summedReturns() {
    const levels = [0];
    for (const value of day.return_bps) levels.push(levels.at(-1) + (value ?? 0));
    return levels;
  }

  function decompose(chosen) {
    const valid = [...chosen.keys()].filter(isValid);
    const exposure = sum(valid.map((i) => chosen[i])) / valid.length;
    const total = sum(valid.map((i) => day.return_bps[i]));
    const earned = sum(valid.map((i) => chosen[i] * day.return_bps[i]));
    const usual = day.usual_exposure;
    return {
      exposure,
      earned,
      scored: valid.length >= MINIMUM_DECISIONS && exposure > 0 && exposure < 1,
      exposure_return: exposure * total,
      timing: earned - exposure * total,
      predictive: usual === null ? null : earned - usual * total,
      feedback: usual === null ? null : (usual - exposure) * total,
    };
  }

  function describe(i) {
    const action = day.action[i] === null ? "failed" : actions[i] ? "long" : "flat";
    const facts = [`Step ${day.step[i]}: ${action}, then ${bps(day.return_bps[i])} bps.`];
    if (day.p_long?.[i] != null) facts.push(`Chance of long: ${percent(day.p_long[i])}.`);
    if (day.failure?.[i]) facts.push(`Failure: ${day.failure[i]}`);
    if (day.note?.[i]) facts.push(`Note: ${day.note[i]}`);
    return facts.join(" ");
  }

  function play(chosen) {
    actions = chosen.map((action, i) => (isValid(i) ? action : day.action[i]));
    [...part("intervals").children].forEach((button, i) => {
      button.setAttribute("aria-pressed", isValid(i) && actions[i] === 1);
      button.setAttribute("aria-label", describe(i));
      button.classList.toggle("changed", actions[i] !== day.action[i]);
    });
    const [now, played] = [decompose(actions), decompose(day.action)];
    const changed = actions.some((action, i) => action !== day.action[i]);
    for (const cell of root.querySelectorAll("[data-score]")) {
      const before = document.createElement("small");
      before.textContent = changed ? `was ${bps(played[cell.dataset.score])}` : "bps";
      cell.replaceChildren(bps(now[cell.dataset.score]), before);
    }
    const usual = day.usual_exposure === null ? "unknown" : percent(day.usual_exposure);
    part("status").textContent =
      `Share of this day spent long: ${percent(now.exposure)}. On other dates: ${usual}.` +
      (now.scored ? "" : " Not scored: timing needs five valid decisions and a change of position.");
  }

  function intervalButton(i, largest) {
    const [button, bar] = [document.createElement("button"), document.createElement("span")];
    const value = day.return_bps[i] ?? 0;
    bar.className = value < 0 ? "fall" : "rise";
    bar.style.height = `${(13 * Math.abs(value)) / largest}%`;
    button.type = "button";
    button.classList.toggle("invalid", !isValid(i));
    button.append(bar);
    button.onmouseenter = button.onfocus = () => (part("detail").textContent = describe(i));
    button.onclick = () => {
      play(actions.map((action, j) => (j === i ? 1 - action : action)));
      part("detail").textContent = describe(i);
    };
    return button;
  }

  function drawPath() {
    const levels = summedReturns();
    const [low, high] = [Math.min(...levels), Math.max(...levels)];
    const y = (level) => 62 - (54 * (level - low)) / (high - low || 1);
    const points = levels.map((level, i) => `${(100 * i) / (levels.length - 1)},${y(level)}`);
    part("path").setAttribute("points", points.join(" "));
    for (const end of ["y1", "y2"]) part("zero").setAttribute(end, y(0));
    part("high").textContent = `${bps(high)} bps`;
    part("low").textContent = `${bps(low)} bps`;
  }

  function showDay() {
    day = arms[part("arm").selectedIndex].days[part("day").selectedIndex];
    const largest = Math.max(...day.return_bps.map(Math.abs)) || 1;
    part("intervals").replaceChildren(...day.step.map((_, i) => intervalButton(i, largest)));
    part("detail").textContent = "Point at an interval to read its decision.";
    drawPath();
    play(day.action);
  }

  function showArm() {
    const { days } = arms[part("arm").selectedIndex];
    const label = (d) => `${d.date}  ${d.symbol}${d.remark ? ` (${d.remark})` : ""}`;
    const same = days.findIndex((d) => d.symbol === day?.symbol && d.date === day?.date);
    const median = days.findIndex((d) => d.remark === "median timing");
    part("day").replaceChildren(...days.map((d) => new Option(label(d))));
    part("day").selectedIndex = same >= 0 ? same : Math.max(median, 0);
    showDay();
  }

  part("arm").append(...arms.map((arm) => new Option(arm.name)));
  part("arm").onchange = showArm;
  part("day").onchange = showDay;
  part("reset").onclick = () => play(day.action);
  part("invert").onclick = () => play(actions.map((action) => 1 - action));
  part("follow").onclick = () => play(summedReturns().slice(0, -1).map((level) => +(level > 0)));
  showArm();
})();
