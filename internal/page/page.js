const { tables } = await (await fetch(location.origin + location.pathname.replace(/\/?$/, "/api/status"))).json();
for (const table of tables) {
  document.querySelector("main").appendChild(document.createElement("p")).textContent = `${table.table}: ${table.state}`;
}
