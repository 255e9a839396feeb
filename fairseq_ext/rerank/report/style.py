"""The report's style sheet."""

STYLE = """
:root {
  color-scheme: light dark;
  --text: light-dark(#1c2128, #e6e9ee);
  --muted: light-dark(#59636e, #9ba5b1);
  --page: light-dark(#ffffff, #14171c);
  --panel: light-dark(#f4f6f8, #1e232b);
  --rule: light-dark(#d8dee4, #363d47);
  --accent: light-dark(#0b5cad, #6cb2ff);
  --good: light-dark(#136c35, #63d489);
  --bad: light-dark(#b3261e, #ff9088);
  --added: light-dark(#cfe6ff, #1d4166);
  --removed: light-dark(#ffe3b8, #5c4010);
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 2rem 1rem 4rem; max-width: 60rem;
  font: 16px/1.5 system-ui, sans-serif; color: var(--text); background: var(--page);
  overflow-wrap: anywhere;
}
h1 { font-size: 1.6rem; margin: 0; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .2rem; }
p { margin: .3rem 0; }
.note, small, dt, thead th { color: var(--muted); }
.note, dt, footer { font-size: .875rem; }
.good { color: var(--good); }
.bad { color: var(--bad); }
#verdict {
  margin: 1.2rem 0; padding: 1rem 1.2rem; background: var(--panel);
  border-left: 5px solid; border-radius: 4px;
}
#verdict p { color: var(--text); }
#verdict p:first-child { font-size: 1.15rem; font-weight: 600; }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td {
  padding: .45rem .6rem; border-bottom: 1px solid var(--rule);
  text-align: right; vertical-align: top; white-space: nowrap;
}
th:first-child { text-align: left; padding-left: 0; }
td small { display: block; }
.charts {
  display: grid; gap: 0 2.5rem;
  grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr));
}
svg { width: 100%; height: auto; font-size: 12px; }
svg text { fill: var(--muted); text-anchor: middle; }
svg .value { fill: var(--text); }
svg .axis { stroke: var(--rule); }
svg .curve { fill: none; stroke: var(--accent); stroke-width: 2; }
svg circle, svg rect { fill: var(--accent); }
svg .level { stroke: var(--muted); stroke-dasharray: 5 4; }
svg .end { text-anchor: end; }
article { padding: .7rem 0; border-bottom: 1px solid var(--rule); break-inside: avoid; }
article h3 { margin: 0 0 .2rem; font-size: .95rem; }
dl { display: grid; grid-template-columns: 6rem 1fr; gap: .1rem .5rem; margin: 0; }
dd { margin: 0; min-width: 0; white-space: pre-wrap; }
del, ins { border-radius: 3px; text-decoration-color: var(--muted); }
del { background: var(--removed); }
ins { background: var(--added); }
footer { margin-top: 2rem; color: var(--muted); }
"""
