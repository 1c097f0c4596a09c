// The report is static, so it shows the commands that name, merge and split identities.
"use strict";

// Quote `text` as one argument for a POSIX shell.
function quoteArgument(text) {
  return /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function formatCommand(commandName, ...commandArguments) {
  return ["facetracks", commandName, ...[archive.index_path, ...commandArguments].map(String).map(quoteArgument)].join(
    " ",
  );
}

class LabelCommands {
  #selection = { identityIds: [], splitVideoIds: [] };

  // `instructions` say how to select on this page.
  constructor(container, title, instructions) {
    this.nameInput = createElement("input", {
      type: "text",
      placeholder: "Name",
      ariaLabel: "New name",
      autocomplete: "off",
    });
    this.nameInput.addEventListener("input", () => this.#render());
    this.code = createElement("code", { className: "command" });
    this.copyButton = createElement("button", {}, "Copy command");
    this.copyButton.addEventListener("click", () => this.#copyCommand());
    container.append(
      createElement("h2", {}, title),
      createElement("p", { className: "muted" }, instructions),
      createElement("div", { className: "toolbar" }, this.nameInput, this.copyButton),
      this.code,
      createElement("p", { className: "muted" }, "Run the command, and then \u201cfacetracks report\u201d again."),
    );
  }

  // Several `identityIds` are merged. With `splitVideoIds`, those videos' tracks move to a new identity.
  setSelection(identityIds, splitVideoIds = []) {
    this.#selection = { identityIds, splitVideoIds };
    this.#render();
  }

  #render() {
    const { identityIds, splitVideoIds } = this.#selection;
    const actions = [...(identityIds.length > 1 ? ["--merge"] : []), ...splitVideoIds.flatMap((id) => ["--split", id])];
    const name = this.nameInput.value.trim() || (actions.length ? "" : "NAME");
    const ids = identityIds.length ? identityIds : ["ID"];
    this.code.textContent = formatCommand("label", ...ids, ...actions, ...(name ? ["--name", name] : []));
    this.copyButton.textContent = "Copy command";
  }

  async #copyCommand() {
    getSelection().selectAllChildren(this.code);
    try {
      await navigator.clipboard.writeText(this.code.textContent);
      this.copyButton.textContent = "Copied";
    } catch {
      this.copyButton.textContent = "Press Ctrl+C"; // A page from an HTTP server has no access to the clipboard.
    }
  }
}

// Return a table column of checkboxes, which add a row's key to the Set `selection` and then call `onChange`.
function defineSelectionColumn({ title, selection, getKey, getLabel, onChange }) {
  const renderCell = (row) => {
    const checked = selection.has(getKey(row));
    const checkbox = createElement("input", { type: "checkbox", checked, ariaLabel: `${title} ${getLabel(row)}` });
    checkbox.addEventListener("change", () => {
      selection[checkbox.checked ? "add" : "delete"](getKey(row));
      onChange();
    });
    return checkbox;
  };
  return { title, className: "selection", renderCell };
}
