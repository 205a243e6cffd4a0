//! What changes for a class that has a `pathPattern`.

use crate::{
    doctor::finding::{Finding, warning},
    model::{
        kubernetes::objects::Class,
        settings::{parameters::Parameters, pattern::Pattern},
    },
};

/// `cluster` is this cluster's id.
pub fn of_class(class: &Class, cluster: &str) -> Vec<Finding> {
    let object = format!("StorageClass {}", class.name);
    let Some(pattern) = Parameters::parse(class).ok().and_then(|parameters| parameters.pattern) else {
        return Vec::new();
    };
    let literal = pattern.as_incumbent().map(|_| {
        let cause = "the older provisioner leaves a variable of its pathPattern, such as ${.PV.name}, in the \
                     directory's name as it is. After the upgrade the variable is filled in, so a claim that is made \
                     again gets a new, empty directory, and not the one that it left behind";
        let fix = "Existing volumes are not affected. If claims are to find their data again, make the class again without \
                   that variable, and rename the directories that no PV uses to match. Otherwise such a claim's event \
                   names its old directory";
        warning("literal-variable", &object, cause, fix)
    });
    let stable = Some(&pattern).filter(|it| it.has_variable()).is_some_and(Pattern::gives_stable_names).then(|| {
        let cause = "its pathPattern gives a claim the same directory in any cluster. After the upgrade the \
                     provisioner notes on the export which cluster has each directory, so after a rebuild of the \
                     cluster such claims stay Pending";
        let fix = format!(
            "Nothing is needed now. After a rebuild, install with the chart's value formerClusters={{{cluster}}}"
        );
        warning("stable-names", &object, cause, fix)
    });
    literal.into_iter().chain(stable).collect()
}
