// The filter's words, by the rules of `td2 search`. Parts of words never match.

const wordsOf = (text) => text.toLowerCase().replace(/[_#]/g, " ").split(/\s+/).filter(Boolean);

// `data.grammar` comes from text/query.py. `wordsOf` is the editor's comparison of names.
const splitWords = (text) =>
  [...text].map((character) => data.grammar.replacements[character] ?? character.toLowerCase()).join("").split(" ").filter(Boolean);

/** A function that says whether a row fits the text. */
function queryOf(text, layer) {
  const key = (name) => splitWords(name).join(" ");
  const names = new Set([...layer.tracks.map((track) => track.label), ...layer.rows.map((row) => row.predicate)].map(key));
  const knownWords = new Set([...names].flatMap(splitWords));
  const [words, terms] = [splitWords(text).filter((word) => knownWords.has(word) || !data.grammar.fillerWords.includes(word)), []];
  while (words.length) {
    let length = words.length;
    while (length > 1 && !names.has(words.slice(0, length).join(" "))) length--;
    const name = words.splice(0, length).join(" ");
    const hasId = /^\d+$/.test(words[0] ?? "") && !names.has(words[0]);
    terms.push({ name, id: hasId ? Number(words.shift()) : null });
  }
  // A name that is there means just that. Other words may be part of a class, or begin a predicate.
  const fits = ({ name, id }, { label, id: ownId }) => (id === null || id === ownId)
    && (names.has(name) ? name === key(label) : splitWords(label).slice(0, ownId === undefined ? 1 : 99).includes(name));
  const allFit = ([term, ...rest], parts) =>
    !term || parts.some((part, i) => fits(term, part) && allFit(rest, parts.filter((_, j) => j !== i)));
  return (row) => allFit(terms, [layer.tracks[row.subject], { label: row.predicate }, layer.tracks[row.object]]);
}
