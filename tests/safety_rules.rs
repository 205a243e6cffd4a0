//! Every rule of `docs/safety-rules.md` has a row in its table, whose guard exists and whose test CI runs.

use std::{fs, path::Path};

/// The name and the file in a cell that reads "`name` in `file`".
fn named(cell: &str) -> Option<(&str, &str)> {
    let mut quoted = cell.split('`').skip(1).step_by(2);
    quoted.next().zip(quoted.next())
}

/// The attributes of a function, or of a line of the macro `sweeps!`, which makes a test of each.
fn attributes(source: &str, name: &str) -> Option<String> {
    let lines: Vec<_> = source.lines().map(str::trim).collect();
    let is_function = |line: &&str| ['(', '<'].iter().any(|next| line.contains(&format!("fn {name}{next}")));
    if let Some(at) = lines.iter().position(is_function) {
        let above = lines[..at].iter().rev().take_while(|line| line.starts_with("#[") || line.starts_with("//"));
        return Some(above.copied().filter(|line| line.starts_with("#[")).collect());
    }
    let (_, sweeps) = source.split_once("\nsweeps! {")?;
    let mut marks = sweeps.lines().filter_map(|line| Some(line.split_once(&format!(" {name}: "))?.0));
    marks.next().map(|marks| format!("#[test]{marks}"))
}

fn faults(page: &str, read: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let find = |cell: &str| {
        let (name, file) = named(cell)?;
        ["src", "e2e/tests"].iter().find_map(|folder| attributes(&read(&format!("{folder}/{file}"))?, name))
    };
    let rows = page.lines().skip_while(|line| !line.starts_with("|-")).skip(1).filter(|line| line.starts_with('|'));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('|').map(str::trim).skip(1).collect()).collect();
    let mut faults = Vec::new();
    for row in &rows {
        faults.extend(find(row[1]).is_none().then(|| format!("there is no guard {}", row[1])));
        match find(row[2]).filter(|attributes| attributes.contains("test]")) {
            None => faults.push(format!("there is no test {}", row[2])),
            Some(attributes) if attributes.contains("ignore") => faults.push(format!("{} is ignored", row[2])),
            Some(_) => {}
        }
    }
    let rules = page.lines().filter_map(|line| match line.strip_prefix("- **") {
        Some(unnumbered) => unnumbered.split(".**").next(),
        None => line.split_once(". **").map(|(number, _)| number).filter(|number| number.parse::<u8>().is_ok()),
    });
    faults.extend(rules.filter(|rule| rows.iter().all(|row| row[0] != *rule)).map(|rule| format!("{rule} has no row")));
    faults
}

#[test]
fn every_rule_has_a_guard_and_a_test_that_is_not_ignored() {
    let read = |file: &str| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).ok();
    let page = read("docs/safety-rules.md").unwrap();
    assert!(page.contains("\n1. **"), "the rules are not written as this test expects");
    assert_eq!(faults(&page, read), [""; 0]);
}

#[test]
fn each_kind_of_fault_is_found() {
    let page = "1. **One.**\n2. **Two.**\n- **Other.** Text.\n|---|\n\
        | 1 | `guard` in `a.rs` | `fast` in `a.rs` |\n\
        | 1 | `gone` in `a.rs` | `guard` in `a.rs` |\n\
        | 1 | `guard` in `a.rs` | `slow` in `a.rs` |\n\
        | 1 | `guard` in `a.rs` | `swept` in `a.rs` |";
    let source =
        "fn guard() {}\n#[test]\n#[ignore]\nfn slow() {}\n#[test]\nfn fast() {}\nsweeps! {\n #[ignore] swept: x,\n}";
    let expected = [
        "there is no guard `gone` in `a.rs`",
        "there is no test `guard` in `a.rs`",
        "`slow` in `a.rs` is ignored",
        "`swept` in `a.rs` is ignored",
        "2 has no row",
        "Other has no row",
    ];
    assert_eq!(faults(page, |file| (file == "src/a.rs").then(|| source.into())), expected);
}
