// The address holds all that a reader has chosen, so that Back, a reload and a copied link bring it back:
// "#k1-4096&control" is a place on the page, and then the names of the boxes that are ticked.
const address = {
  read() {
    const [place, ...options] = location.hash.slice(1).split("&");
    return {place, options: new Set(options)};
  },
  write(place, options = address.read().options) {
    const hash = `#${[place, ...options].join("&")}`;
    if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    location.hash = hash;
  },
  // Calls show(place, options, hasMoved) now, and after every change.
  follow(show) {
    const boxes = document.querySelectorAll("input[data-option]");
    let last;
    function update() {
      const {place, options} = address.read(), text = [...options].join();
      for (const box of boxes) {
        box.checked = options.has(box.dataset.option);
        document.body.classList.toggle(box.dataset.option, box.checked);
      }
      show(place, options, place !== last?.place || text === last.text);
      last = {place, text};
    }
    for (const box of boxes) {
      box.onchange = () => {
        const {place, options} = address.read();
        options[box.checked ? "add" : "delete"](box.dataset.option);
        address.write(place, options);
      };
    }
    document.addEventListener("click", event => {
      const link = event.target.closest("a[href^='#']");
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      address.write(link.hash.slice(1));
    });
    addEventListener("hashchange", update);
    update();
  },
};
