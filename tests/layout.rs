//! Imports point down the list of layers in `docs/architecture.md`, no two files import each other, and the folders of
//! the controller form no circle.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::{Path, PathBuf},
};

use syn::{
    UseTree,
    visit::{self, Visit},
};

/// From the top. The modules of one layer do not import each other.
const LAYERS: [&[&str]; 7] = [
    &["cli"],
    &["controller", "node", "quota", "worker"],
    &["doctor"],
    &["store"],
    &["cluster", "export", "nfs_rpc", "restic"],
    &["telemetry"],
    &["model"],
];

/// A module's path below `crate`, or any path as it is written.
type Names = Vec<String>;

/// The paths that a file's imports and code name, and the modules that it declares. Test modules are left out.
#[derive(Default)]
struct Mentions {
    paths: Vec<Names>,
    children: Vec<String>,
}

impl Mentions {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.paths.push(with(&name.ident)),
            UseTree::Rename(rename) => self.paths.push(with(&rename.ident)),
            UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
        }
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_for_tests = |attribute: &syn::Attribute| {
            attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
        };
        if !item.attrs.iter().any(is_for_tests) {
            assert!(item.content.is_none(), "the module {} needs a file of its own", item.ident);
            self.children.push(item.ident.to_string());
        }
    }
}

/// Every module of the binary, found from its root as the compiler finds them.
fn modules(read: &impl Fn(&Path) -> Option<String>) -> BTreeMap<Names, Mentions> {
    let mut modules = BTreeMap::new();
    let mut pending = vec![Names::new()];
    while let Some(module) = pending.pop() {
        let folder = PathBuf::from_iter(&module);
        let file = if module.is_empty() { "main.rs".into() } else { folder.with_extension("rs") };
        let source = read(&file).or_else(|| read(&folder.join("mod.rs"))).expect("a file for each module");
        let mut mentions = Mentions::default();
        mentions.visit_file(&syn::parse_file(&source).expect("Rust"));
        pending.extend(mentions.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()));
        modules.insert(module, mentions);
    }
    modules
}

/// The module of ours that a path leads to, if it does.
fn resolve(modules: &BTreeMap<Names, Mentions>, from: &Names, path: &Names) -> Option<Names> {
    let mut module = from.clone();
    for (position, name) in path.iter().enumerate() {
        match name.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules[&module].children.contains(name) => module.push(name.clone()),
            _ if position == 0 => return None,
            _ => break,
        }
    }
    Some(module)
}

fn layer(module: &Names) -> usize {
    let Some(top) = module.first() else { return 0 };
    1 + LAYERS.iter().position(|layer| layer.contains(&top.as_str())).unwrap_or_else(|| panic!("{top} is in no layer"))
}

/// A shortest way that leads from `start` back to it, with `start` at both ends.
fn circle_through<'a>(start: &'a str, imports: &BTreeSet<(&'a str, &'a str)>) -> Option<Vec<&'a str>> {
    let mut ways = VecDeque::from([vec![start]]);
    let mut reached = BTreeSet::new();
    while let Some(way) = ways.pop_front() {
        for (_, next) in imports.iter().filter(|(from, to)| way.last() == Some(from) && reached.insert(*to)) {
            let longer = [&way[..], &[*next]].concat();
            if *next == start {
                return Some(longer);
            }
            ways.push_back(longer);
        }
    }
    None
}

/// A file beside the folders counts as one, since a circle could otherwise hide behind it.
fn controller_circles(imports: &BTreeSet<(Names, Names)>) -> Vec<String> {
    fn part(module: &Names) -> Option<&str> {
        (module.first()? == "controller").then(|| module.get(1).map_or("mod", String::as_str))
    }
    let between = imports.iter().filter_map(|(from, to)| part(from).zip(part(to)));
    let between: BTreeSet<_> = between.filter(|(from, to)| from != to).collect();
    let mut named = BTreeSet::new();
    let mut circles = Vec::new();
    for (start, _) in &between {
        if let Some(circle) = circle_through(start, &between).filter(|_| !named.contains(start)) {
            circles.push(format!("a circle in controller: {}", circle.join(" -> ")));
            named.extend(circle);
        }
    }
    circles
}

fn violations(read: impl Fn(&Path) -> Option<String>) -> Vec<String> {
    let modules = modules(&read);
    let mut imports = BTreeSet::new();
    for (from, mentions) in &modules {
        let targets = mentions.paths.iter().filter_map(|path| resolve(&modules, from, path));
        imports.extend(targets.filter(|to| to != from).map(|to| (from.clone(), to)));
    }
    let mut violations = Vec::new();
    for (from, to) in &imports {
        let pair = format!("{} and {}", from.join("::"), to.join("::"));
        if from.first() != to.first() && layer(to) <= layer(from) {
            violations.push(format!("{pair}: the import does not point down"));
        } else if from < to && imports.contains(&(to.clone(), from.clone())) {
            violations.push(format!("{pair}: they import each other"));
        }
    }
    violations.extend(controller_circles(&imports));
    violations
}

#[test]
fn the_sources_keep_to_the_layout() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let violations = violations(|file| fs::read_to_string(sources.join(file)).ok());
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_one_module_has_unsafe_code() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lifting = RefCell::new(Vec::new());
    modules(&|file| {
        let source = fs::read_to_string(sources.join(file)).ok()?;
        lifting.borrow_mut().extend(source.contains("unsafe_code").then(|| file.to_owned()));
        Some(source)
    });
    assert_eq!(lifting.into_inner(), [Path::new("export/calls.rs")]);
}

#[test]
fn each_kind_of_violation_is_found() {
    let files = BTreeMap::from([
        ("main.rs", "mod cluster; mod export; mod model;"),
        ("cluster/mod.rs", "mod cache; pub use cache::Cache; struct Error;"),
        ("cluster/cache.rs", "use super::Error; use crate::{export::{self}, model::Volume};"),
        ("export.rs", "#[cfg(test)] mod tests { use crate::cluster::Cache; }"),
        ("model.rs", "fn f() { crate::export::g() }"),
    ]);
    let expected = [
        "cluster and cluster::cache: they import each other",
        "cluster::cache and export: the import does not point down",
        "model and export: the import does not point down",
    ];
    assert_eq!(violations(|file| files.get(file.to_str()?).map(ToString::to_string)), expected);
}

#[test]
fn a_circle_between_the_controllers_folders_is_found_at_any_length() {
    let files = BTreeMap::from([
        ("main.rs", "mod controller;"),
        ("controller/mod.rs", "mod claims; mod limits; mod moving; mod queue; mod records; mod view; mod volumes;"),
        ("controller/claims/mod.rs", "mod clone; mod expand; use super::view::View;"),
        ("controller/claims/clone.rs", "use super::expand::Expander;"),
        ("controller/claims/expand.rs", "use crate::controller::limits::Limiter;"),
        ("controller/limits/mod.rs", "use super::{claims::clone::Cloner, view::View};"),
        ("controller/moving/mod.rs", "use super::{claims, records::Sweeper};"),
        ("controller/records/mod.rs", "use super::queue::Queue;"),
        ("controller/queue.rs", "fn f() { super::volumes::g() }"),
        ("controller/volumes/mod.rs", "use super::{moving::Mover, view::View};"),
        ("controller/view.rs", ""),
    ]);
    let expected = [
        "a circle in controller: claims -> limits -> claims",
        "a circle in controller: moving -> records -> queue -> volumes -> moving",
    ];
    assert_eq!(violations(|file| files.get(file.to_str()?).map(ToString::to_string)), expected);
}
