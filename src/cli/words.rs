//! Lets flags stand before the command too, as they can for kubectl.

use std::ffi::OsString;

use clap::{Arg, Command};

use crate::model::settings::values;

fn find_flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_it = |flag: &&Arg| {
        flag.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
            || flag.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    command.get_arguments().find(is_it).or_else(|| command.get_subcommands().find_map(|below| find_flag(below, word)))
}

/// Moves the names of the command to the front of the `words` that follow the program's name.
pub fn command_first(root: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut command = root;
    let mut names = Vec::new();
    let mut rest = Vec::new();
    let mut is_past_names = false;
    let mut words = words.into_iter().peekable();
    while let Some(mut word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let flag = find_flag(root, text).filter(|flag| flag.get_action().takes_values());
        if let Some(flag) = flag {
            let is_optional = flag.get_num_args().is_some_and(|range| range.min_values() == 0);
            let is_value = |next: &OsString| next.to_str().is_some_and(|next| values::boolean(next).is_ok());
            let is_name = |next: &OsString| !names.is_empty() || command.find_subcommand(next).is_some();
            if is_optional && words.peek().is_none_or(|next| is_name(next) && !is_value(next)) {
                word.push("=true");
                rest.push(word);
            } else {
                rest.extend(
                    [word]
                        .into_iter()
                        .chain(words.next_if(|next| !is_optional || !next.as_encoded_bytes().starts_with(b"-"))),
                );
            }
        } else if let Some(below) = command.find_subcommand(text).filter(|_| !is_past_names) {
            command = below;
            names.push(word);
        } else {
            is_past_names |= text == "--" || !text.starts_with('-');
            rest.push(word);
        }
    }
    [names, rest].concat()
}
