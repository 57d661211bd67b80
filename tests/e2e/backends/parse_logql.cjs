// Reads a JSON list of queries, and prints the list of those that Grafana's grammar refuses.
const { parser } = require(process.argv[2]);

function refused(query) {
  try {
    parser.configure({ strict: true }).parse(query);
    return false;
  } catch {
    return true;
  }
}

const queries = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(queries.filter(refused)));
