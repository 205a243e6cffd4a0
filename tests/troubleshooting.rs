//! `docs/troubleshooting.md` quotes only messages that exist, and names exactly the checks that `doctor` has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    Expr, Lit,
    buffer::{Cursor, TokenBuffer},
    visit::{self, Visit},
};

/// What the page quotes from Kubernetes, mount and the kernel.
const FOREIGN: &[&str] = &[
    // Kubernetes
    "not found in the list of registered CSI drivers",
    "Waiting for a volume to be created",
    "storageclass.storage.k8s.io ... not found",
    "no persistent volumes available for this claim and no storage class is set",
    "pod has unbound immediate PersistentVolumeClaims",
    "waiting for first consumer to be created before binding",
    "already bound to a different claim",
    "ImagePullBackOff",
    "violates PodSecurity",
    // mount
    "you might need a /sbin/mount.TYPE helper program",
    "requested NFS version or transport protocol is not supported",
    "an incorrect mount option was specified",
    "rpc.statd is not running",
    "access denied by server while mounting",
    "Failed to resolve server",
    // The kernel
    "Connection refused",
    "Connection timed out",
    "Disk quota exceeded",
    "Input/output error",
    "No route to host",
    "No space left on device",
    "No such file or directory",
    "Operation not permitted",
    "Permission denied",
    "Protocol not supported",
    "Read-only file system",
    "Stale file handle",
];

/// Words in capitals that stand for themselves.
const ABBREVIATIONS: [&str; 4] = ["ACL", "ID", "NFS", "PV"];
/// The functions whose first argument is a check's name.
const FINDING_MAKERS: [&str; 3] = ["fault", "warning", "explained"];
/// They are spelt like checks.
const PROGRAMS: [&str; 2] = ["nfs-provisioner", "nfs-subdir-external-provisioner"];

/// The strings of some sources. Test modules and documentation are left out.
#[derive(Default)]
struct Strings {
    literals: Vec<String>,
    constants: BTreeMap<String, String>,
    /// The literals that are the first argument of one of `FINDING_MAKERS`.
    check_literals: Vec<String>,
    /// The names that are.
    check_constants: Vec<String>,
    /// The modules that the last file declares.
    children: Vec<String>,
}

fn string(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

impl Strings {
    fn add_source(&mut self, source: &str) {
        self.visit_file(&syn::parse_file(source).expect("Rust"));
    }

    /// Adds a file and, as the compiler finds them, the modules that it declares in `folder`.
    fn add_module(&mut self, file: &Path, folder: &Path) {
        self.add_source(&fs::read_to_string(file).expect("a file for each module"));
        for child in std::mem::take(&mut self.children) {
            let folder = folder.join(child);
            let file = Some(folder.with_extension("rs")).filter(|file| file.exists());
            self.add_module(&file.unwrap_or_else(|| folder.join("mod.rs")), &folder);
        }
    }

    fn add_tokens(&mut self, mut cursor: Cursor) {
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.add_tokens(inside);
            } else if let Some((literal, _)) = cursor.literal()
                && let Ok(text) = syn::parse_str::<syn::LitStr>(&literal.to_string())
            {
                self.literals.push(text.value());
            }
            cursor = next;
        }
    }

    /// Names with a dash may reach a finding through a table or a variable, so they are known by their spelling.
    fn checks(&self) -> BTreeSet<String> {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase());
        let is_dashed = |text: &&String| text.contains('-') && text.split('-').all(is_word);
        let dashed = self.literals.iter().filter(is_dashed).filter(|text| !PROGRAMS.contains(&text.as_str()));
        let passed = self.check_constants.iter().filter_map(|name| self.constants.get(name));
        dashed.chain(&self.check_literals).chain(passed).cloned().collect()
    }
}

impl Visit<'_> for Strings {
    fn visit_lit_str(&mut self, text: &syn::LitStr) {
        self.literals.push(text.value());
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        if let syn::Meta::List(list) = &attribute.meta {
            self.add_tokens(TokenBuffer::new2(list.tokens.clone()).begin());
        }
    }

    fn visit_item_const(&mut self, item: &syn::ItemConst) {
        self.constants.extend(string(&item.expr).map(|text| (item.ident.to_string(), text)));
        visit::visit_item_const(self, item);
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if matches!(&*call.func, Expr::Path(function) if FINDING_MAKERS.iter().any(|name| function.path.is_ident(name)))
        {
            match call.args.first() {
                Some(Expr::Path(name)) => {
                    self.check_constants.extend(name.path.segments.last().map(|last| last.ident.to_string()))
                }
                other => self.check_literals.extend(other.and_then(string)),
            }
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_for_tests = |attribute: &syn::Attribute| {
            attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
        };
        if !item.attrs.iter().any(is_for_tests) {
            self.children.extend(item.content.is_none().then(|| item.ident.to_string()));
            visit::visit_item_mod(self, item);
        }
    }
}

fn inside<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(mark).skip(1).step_by(2)
}

fn outside(text: &str, mark: &str) -> String {
    text.split(mark).step_by(2).collect()
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What the page has in double quotes, apart from its code.
fn quotes(page: &str) -> BTreeSet<String> {
    let prose = on_one_line(&outside(&outside(page, "```"), "`"));
    assert!(prose.matches('"').count().is_multiple_of(2), "a double quote is not closed");
    inside(&prose, "\"").map(str::to_owned).collect()
}

/// The code in a table's column Check, and after the word "check".
fn named_checks(page: &str) -> BTreeSet<String> {
    let page = outside(page, "```");
    let prose = on_one_line(&page);
    let mut names: Vec<_> = prose.split("check `").skip(1).filter_map(|rest| rest.split('`').next()).collect();
    for paragraph in page.split("\n\n") {
        let mut rows = paragraph.lines().filter(|line| line.starts_with('|')).map(|line| line.split('|'));
        if let Some(column) = rows.next().and_then(|mut heads| heads.position(|head| head.trim() == "Check")) {
            names.extend(rows.filter_map(|mut cells| cells.nth(column)).flat_map(|cell| inside(cell, "`")));
        }
    }
    names.into_iter().map(str::to_owned).collect()
}

/// Whether the literal has the quote, in which `...` and a word in capitals match anything.
fn has_quote(literal: &str, quote: &str) -> bool {
    let is_placeholder = |word: &str| {
        let word = word.trim_end_matches([',', ':']);
        let is_in_capitals = word.len() > 1 && word.chars().all(|c| c.is_ascii_uppercase());
        word == "..." || (is_in_capitals && !ABBREVIATIONS.contains(&word))
    };
    let words: Vec<_> = quote.split(' ').collect();
    let mut pieces = words.split(|word| is_placeholder(word)).map(|piece| piece.join(" "));
    pieces.try_fold(literal, |rest, piece| Some(rest.split_once(&piece)?.1)).is_some()
}

fn disagreements(page: &str, sources: &Strings, doctor: &Strings, foreign: &[&str]) -> Vec<String> {
    let quotes = quotes(page);
    let is_ours = |quote: &str| sources.literals.iter().any(|literal| has_quote(literal, quote));
    let unknown = quotes.iter().filter(|quote| !foreign.contains(&quote.as_str()) && !is_ours(quote));
    let unquoted = foreign.iter().filter(|message| !quotes.contains(**message));
    let named = named_checks(page);
    let checks = doctor.checks();
    unknown
        .map(|quote| format!("no source says: {quote}"))
        .chain(unquoted.map(|message| format!("the page no longer quotes: {message}")))
        .chain(named.difference(&checks).map(|name| format!("doctor lacks the check {name}")))
        .chain(checks.difference(&named).map(|name| format!("the page lacks the check {name}")))
        .collect()
}

#[test]
fn the_page_agrees_with_the_sources() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/troubleshooting.md")).expect("the page");
    let mut sources = Strings::default();
    sources.add_module(&root.join("src/main.rs"), &root.join("src"));
    let mut doctor = Strings::default();
    doctor.add_module(&root.join("src/doctor/mod.rs"), &root.join("src/doctor"));
    let disagreements = disagreements(&page, &sources, &doctor, FOREIGN);
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

#[test]
fn each_kind_of_disagreement_is_found() {
    let mut sources = Strings::default();
    sources.add_source(
        r#"
        /// only in a comment
        #[error("the class {0} is not NFS")]
        struct Error;
        const RECYCLE: &str = "recycle";
        fn check() {
            fault("setting", format!("{}", ("waiting for {pv} \
                to go")));
            warning(RECYCLE, "not-ready");
        }
        #[cfg(test)]
        mod tests { const TEXT: &str = "only in a test"; }
        "#,
    );
    let page = r#"
"the class NAME is not NFS", "waiting for ... to
go", "Stale file handle" and `"code"` are right, as is the check `setting`.
"only in a comment", "only in a test", "to go ... waiting" and "is not PV" are not.

| Fix | Check |
|---|---|
| `other-code` | `not-ready`, `not-there` |
"#;
    let expected = [
        "no source says: is not PV",
        "no source says: only in a comment",
        "no source says: only in a test",
        "no source says: to go ... waiting",
        "the page no longer quotes: Connection refused",
        "doctor lacks the check not-there",
        "the page lacks the check recycle",
    ];
    assert_eq!(disagreements(page, &sources, &sources, &["Stale file handle", "Connection refused"]), expected);
}
