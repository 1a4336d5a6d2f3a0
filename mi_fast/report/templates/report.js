const PAGE = 5;

for (const browser of document.querySelectorAll(".browser")) {
  const [model, task, text] = ["model", "task", "text"].map((name) => browser.querySelector(`[name=${name}]`));
  const examples = [...browser.querySelectorAll(".example")];
  const more = browser.querySelector(".more button");

  const show = (limit) => {
    const fitting = examples.filter(
      (example) =>
        example.dataset.model === model.value &&
        (!task.value || example.dataset.task === task.value) &&
        example.textContent.toLowerCase().includes(text.value.toLowerCase()),
    );
    const shown = new Set(fitting.slice(0, limit));
    for (const example of examples) example.hidden = !shown.has(example);
    browser.querySelector(".more output").textContent = `${shown.size} of ${fitting.length} examples`;
    more.hidden = shown.size === fitting.length;
    more.onclick = () => show(limit + 2 * PAGE);
  };

  browser.querySelector(".filters").addEventListener("input", () => show(PAGE));
  show(PAGE);
}
