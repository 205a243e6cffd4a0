//! Every link between the pages leads to a file and a heading, and so does every mention of a page in the code.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("a folder").map(|entry| entry.expect("an entry").path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn links(page: &str) -> Vec<String> {
    let prose = prose(page);
    let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

fn mentions(code: &str) -> Vec<&str> {
    let words = code.split(|c: char| !c.is_ascii_alphanumeric() && !"/.-#".contains(c));
    words.map(|word| word.trim_end_matches('.')).filter(|it| it.starts_with("docs/") && it.contains(".md")).collect()
}

/// `from` is the page that has the link.
fn leads_somewhere(from: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    let has_anchor = |page: String| anchors(&page).iter().any(|it| it == anchor);
    if anchor.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_anchor) }
}

#[test]
fn no_link_or_mention_is_broken() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readme = root.join("README.md");
    let read = |file: &Path| fs::read_to_string(file).expect("text");
    let mut broken = Vec::new();
    for page in files_in(&root.join("docs")).into_iter().chain([readme.clone(), root.join("CHANGELOG.md")]) {
        let links = links(&read(&page)).into_iter().filter(|link| !leads_somewhere(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.display())));
    }
    for file in ["src", "charts", "deploy"].iter().flat_map(|folder| files_in(&root.join(folder))) {
        let code = read(&file);
        let mentions = mentions(&code).into_iter().filter(|mention| !leads_somewhere(&readme, mention));
        broken.extend(mentions.map(|mention| format!("{}: {mention}", file.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn links_anchors_and_mentions_are_found() {
    let page = "## The pod's `user`\n[a](a.md#b), [c](https://example.com)\n```\n# [d](d.md)\n```\n";
    assert_eq!(anchors(page), ["the-pods-user"]);
    assert_eq!(links(page), ["a.md#b"]);
    assert_eq!(mentions("See docs/a.md. (`docs/b-c.md#d`) docs/"), ["docs/a.md", "docs/b-c.md#d"]);
}
