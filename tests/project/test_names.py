"""Two classes of one name would share their templates' code, and the linker would not say so."""

import collections
import re

OPENING = re.compile(r"namespace ?([\w:]*) \{$")
CLASS = re.compile(r"(?:class|struct|union) (?:TENURE_API |\[\[.*\]\] )?([\w:]+)(?: final)? [:{]")


def classes_in(path):
    namespaces = []
    for line in path.read_text().splitlines():
        if opening := OPENING.match(line):
            namespaces.append(opening[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (found := CLASS.match(line)) and "" not in namespaces:
            yield "::".join([*namespaces, found[1]])


def test_no_class_is_defined_twice(root):
    files = collections.defaultdict(set)
    for folder in ("include", "src", "python"):
        for path in (root / folder).rglob("*.[ch]pp"):
            for name in classes_in(path):
                files[name].add(str(path.relative_to(root)))
    assert "tenure::Storage" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
