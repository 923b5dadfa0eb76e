//! The target of a `request` or a `push`, and how records spell it.

use std::{ffi::OsString, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Target;
use crate::text::{self, Escaped};

/// What a request is sent to. A push has one for each ref, and a GraphQL request one for each mutation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Http {
    /// A [`Target::Host`] or a [`Target::Address`].
    pub server: Target,
    pub method: String,
    /// Normalised, and without its query.
    pub path: String,
    pub reference: Option<OsString>,
    pub mutation: Option<String>,
}

impl Http {
    /// How the path of a push ends.
    pub const RECEIVE_PACK: &str = "/git-receive-pack";

    pub fn new(server: Target, method: &str, path: &str) -> Self {
        Self { server, method: method.to_owned(), path: path.to_owned(), reference: None, mutation: None }
    }

    /// The segments of a path as the most forgiving server would read them: decoded again and again, split at either
    /// slash, in lower case, with no parameters and none empty.
    pub fn loose_segments(path: &str) -> Vec<Vec<u8>> {
        /// Each layer of proxies may decode once.
        const DECODINGS: usize = 3;
        let decode = |bytes: Vec<u8>, _| percent_encoding::percent_decode(&bytes).collect();
        let decoded = (0..DECODINGS).fold(path.to_owned().into_bytes(), decode).to_ascii_lowercase();
        let bare = |segment: &[u8]| segment.split(|byte| b";\0".contains(byte)).next().map(<[u8]>::to_vec);
        decoded.split(|byte| b"/\\".contains(byte)).filter_map(bare).filter(|segment| !segment.is_empty()).collect()
    }
}

impl From<Http> for Target {
    fn from(http: Http) -> Self {
        Self::Http(Box::new(http))
    }
}

impl fmt::Display for Http {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, method, path, reference, mutation } = self;
        if let Some(reference) = reference {
            let repository = path.strip_suffix(Self::RECEIVE_PACK).unwrap_or(path);
            return write!(formatter, "{} to {server}{}", Escaped::new(reference), Escaped::new(repository));
        }
        write!(formatter, "{} {server}{}", Escaped::new(method), Escaped::new(path))?;
        mutation.iter().try_for_each(|name| write!(formatter, " mutation {}", Escaped::new(name)))
    }
}

/// `#[serde(flatten, with = "target_fields")]` for a [`Target`]: `target`, and the fields that only a request has.
pub mod target_fields {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Fields<T> {
        target: T,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        method: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url_path: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none", rename = "ref")]
        reference: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mutation: Option<String>,
    }

    pub fn serialize<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
        let http = target.http();
        let fields = Fields {
            target: target.server(),
            method: http.map(|http| http.method.clone()),
            url_path: http.map(|http| http.path.clone()),
            reference: http.and_then(|http| Some(Escaped::new(http.reference.as_ref()?).to_string())),
            mutation: http.and_then(|http| http.mutation.clone()),
        };
        fields.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Target, D::Error> {
        let Fields { target: server, method, url_path, reference, mutation } = Fields::deserialize(deserializer)?;
        let (Some(method), Some(path)) = (method, url_path) else { return Ok(server) };
        let reference = reference.as_deref().map(text::unescape).transpose().map_err(de::Error::custom)?;
        Ok(Http { server, method, path, reference, mutation }.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Record(#[serde(with = "target_fields")] Target);

    #[test]
    fn a_record_has_the_server_as_its_target_and_the_rest_beside_it() {
        let request = Http::new("forge.test:443".parse().unwrap(), "POST", "/shop.git/git-receive-pack");
        let push = Record(Http { reference: Some("refs/heads/a\n".into()), ..request }.into());
        let written = json!({
            "target": "forge.test:443", "method": "POST", "url_path": "/shop.git/git-receive-pack", "ref": r"refs/heads/a\n",
        });
        assert_eq!(serde_json::to_value(&push).unwrap(), written);
        assert_eq!(serde_json::from_value::<Record>(written).unwrap(), push);
        assert_eq!(push.0.to_string(), r"refs/heads/a\n to forge.test:443/shop.git");
    }
}
