//! A GraphQL request, as a body and as a bare document.
#![cfg_attr(fuzzing, no_main)]

use syshold_proxy::graphql;

fn check(bytes: &[u8]) {
    graphql::in_json(bytes).iter().flatten().for_each(|name| syshold_fuzz::assert_printable(name));
    let Ok(document) = str::from_utf8(bytes) else { return };
    // A document that was read has ended, so that nothing in it can hide what follows.
    if let Some(mut expected) = graphql::in_documents([document]).filter(|names| names.len() < 64) {
        expected.insert("merge".into());
        assert_eq!(graphql::in_documents([&*format!("{document}\nmutation {{ merge }}")]), Some(expected));
    }
}

syshold_fuzz::target!(check);
