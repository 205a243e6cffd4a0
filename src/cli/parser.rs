//! Lets clap read values as people type them: a blank one is unset, and an error is one line that names the setting.

use std::ffi::OsStr;

use anyhow::{Context, Result, anyhow};
use clap::{
    Arg, Command,
    builder::{StringValueParser, TypedValueParser},
    error::ErrorKind,
};

use crate::model::{
    commands::files::InnerPath,
    error::InvalidSetting,
    settings::values::{self, Parse, clean},
    text::quoted,
};

/// The default of an `Optional` or a `List`.
pub const UNSET: &str = "";

/// These aliases hide the types from clap's derive, so that the parser gives the whole value, also for a blank one.
pub type Optional<T> = Option<T>;
pub type List<T> = Vec<T>;

/// Holds a function of the setting's name and its text.
#[derive(Clone)]
struct Parser<F>(F);

fn name_of(argument: &Arg) -> String {
    let variable = argument.get_env().map(|name| name.to_string_lossy().into_owned());
    let flag = argument.get_long().map(|long| format!("--{long}"));
    variable.or(flag).unwrap_or_else(|| format!("the {}", argument.get_id()))
}

impl<T, F> TypedValueParser for Parser<F>
where
    T: Clone + Send + Sync + 'static,
    F: Fn(&str, &str) -> Result<T, InvalidSetting> + Clone + Send + Sync + 'static,
{
    type Value = T;

    fn parse_ref(&self, command: &Command, argument: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let given = StringValueParser::new().parse_ref(command, argument, value)?;
        let default = argument.and_then(|argument| argument.get_default_values().first()?.to_str());
        let text = default.filter(|_| clean(&given).is_empty()).unwrap_or(&given);
        let name = argument.map(name_of).unwrap_or_default();
        (self.0)(&name, text).map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, error))
    }
}

/// For a setting that has a default, which a blank value stands for.
pub fn defaulted<T: Clone + Send + Sync + 'static>(parse: Parse<T>) -> impl TypedValueParser<Value = T> {
    Parser(move |name: &str, text: &str| {
        parse(text).map_err(|expected| InvalidSetting { setting: name.into(), value: text.into(), expected })
    })
}

pub fn optional<T: Clone + Send + Sync + 'static>(parse: Parse<T>) -> impl TypedValueParser<Value = Optional<T>> {
    Parser(move |name: &str, text: &str| values::optional(name, text, parse))
}

pub fn list<T: Clone + Send + Sync + 'static>(parse: Parse<T>) -> impl TypedValueParser<Value = List<T>> {
    Parser(move |name: &str, text: &str| values::list(&format!("an item of {name}"), text, parse))
}

/// For a path inside a volume. It is taken as it is, since a name may have quotes or spaces at its ends.
pub fn inner_path(typed: &[u8]) -> Result<InnerPath> {
    let refused = |cause| anyhow!("the path {} is refused because {cause}", quoted(&String::from_utf8_lossy(typed)));
    typed.to_vec().try_into().map_err(refused)
}

/// Reads `ID` or `ID:PATH`.
pub fn id_and_path(typed: &OsStr) -> Result<(String, InnerPath)> {
    let mut parts = typed.as_encoded_bytes().splitn(2, |byte| *byte == b':');
    let value = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let id =
        values::archive_id(&value).map_err(|expected| InvalidSetting { setting: "the ID".into(), value, expected })?;
    Ok((id, inner_path(parts.next().unwrap_or_default())?))
}

/// For a variable that only some commands need, so that clap cannot require it.
pub fn required<T: Clone>(variable: &str, value: &Optional<T>) -> Result<T> {
    let flag = variable.to_lowercase().replace('_', "-");
    value.clone().with_context(|| format!("{variable} is not set. Set that variable, or pass --{flag}"))
}

/// Keeps `UNSET` out of the help of a command and its subcommands.
pub fn hide_unset(command: Command) -> Command {
    let hide = |argument: Arg| {
        let is_unset = argument.get_default_values() == [UNSET];
        if is_unset { argument.hide_default_value(true) } else { argument }
    };
    command.mut_args(hide).mut_subcommands(hide_unset)
}
