//! Which of the files below its starting points a `find … -delete` is after.

use std::{ffi::OsString, path::Path};

use globset::{GlobBuilder, GlobMatcher};

/// With any of these, a test need not hold for every file that is deleted.
const OPERATORS: [&str; 5] = ["-o", "-or", "!", "-not", ","];

/// A file that is wrongly left out gets a question of its own.
#[derive(Default)]
pub struct Selection {
    names: Vec<GlobMatcher>,
    /// Whether find may also pass over files by tests that are not followed here.
    pub has_other_tests: bool,
}

impl Selection {
    pub fn of(argv: &[OsString]) -> Self {
        let expression = argv.iter().skip(1).map(|word| word.to_string_lossy());
        let expression = expression.skip_while(|word| !word.starts_with(['-', '(', '!']));
        let words = Vec::from_iter(expression.take_while(|word| word != "-delete"));
        if words.iter().any(|word| OPERATORS.contains(&&**word)) {
            return Self { names: Vec::new(), has_other_tests: true };
        }
        let (mut selection, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            match &**word {
                "-a" | "-and" | "-depth" | "-print" => {}
                "-type" if words.next().is_some_and(|kind| kind == "f") => {}
                "-name" | "-iname" if let Some(name) = words.next().and_then(|it| glob(it, word == "-iname")) => {
                    selection.names.push(name);
                }
                _ => selection.has_other_tests = true,
            }
        }
        selection
    }

    pub fn may_take(&self, path: &Path) -> bool {
        self.names.iter().all(|glob| path.file_name().is_some_and(|name| glob.is_match(name)))
    }
}

fn glob(pattern: &str, ignores_case: bool) -> Option<GlobMatcher> {
    Some(GlobBuilder::new(pattern).case_insensitive(ignores_case).build().ok()?.compile_matcher())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_narrow_the_files_only_where_they_must_hold() {
        for (expression, taken, has_other_tests) in [
            ("-delete", "a.log B.LOG c", false),
            ("-type f -name *.log -delete", "a.log", false),
            ("-iname *.log -delete", "a.log B.LOG", false),
            ("-name *.log -mtime +3 -delete", "a.log", true),
            ("-delete -name *.log", "a.log B.LOG c", false),
            ("! -name *.log -delete", "a.log B.LOG c", true),
            ("( -name *.log -o -name c ) -delete", "a.log B.LOG c", true),
            ("-name [ -delete", "a.log B.LOG c", true),
        ] {
            let selection = Selection::of(&Vec::from_iter(format!("find x y {expression}").split(' ').map(Into::into)));
            let names =
                ["a.log", "B.LOG", "c"].into_iter().filter(|name| selection.may_take(&Path::new("x").join(name)));
            let found = (Vec::from_iter(names).join(" "), selection.has_other_tests);
            assert_eq!(found, (taken.into(), has_other_tests), "{expression}");
        }
    }
}
