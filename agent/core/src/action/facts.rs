//! What is known about an action's target, gathered before the policy is asked so that deciding needs no I/O.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

bitflags::bitflags! {
    /// A rule's `when` and `unless` name these in kebab case.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Facts: u64 {
        /// The sandbox made the file, and nothing outside has changed it since.
        const OWN = 1 << 0;
        const DIRECTORY = 1 << 1;
        const WORKSPACE = 1 << 2;
        /// Under a temporary directory, and not in the workspace.
        const TEMPORARY = 1 << 3;
        /// Under a cache or a build directory in which git tracks nothing.
        const DISPOSABLE = 1 << 4;
        /// Inside a git directory.
        const GIT_DIR = 1 << 5;
        /// Git's index lists the path.
        const TRACKED = 1 << 6;
        /// Git has a copy of the content that the file had before the sandbox changed it.
        const IN_GIT = 1 << 7;
        const IGNORED = 1 << 8;
        /// An object file, an archive, bytecode or an ELF binary.
        const BUILD_PRODUCT = 1 << 9;
        /// Past the policy's threshold of deletions.
        const BULK = 1 << 10;
        /// A git configuration that gains or changes a key which runs a program.
        const RUNS_PROGRAMS = 1 << 11;
        /// A dependency's install script acts outside its own directory.
        const OUTSIDE_PACKAGE = 1 << 12;
        /// The old content cannot be saved, so the action cannot be undone.
        const UNSAVEABLE = 1 << 13;
        /// A program with no path: a memfd, or a deleted file.
        const UNIDENTIFIED = 1 << 14;
        /// A script whose bytes cannot be fixed and read.
        const UNREADABLE = 1 << 15;
        /// Other bytes than the pinned ones.
        const PIN_CHANGED = 1 << 16;
        /// A login file that has changed since the sandbox began.
        const LOGIN_CHANGED = 1 << 17;
        const LOOPBACK = 1 << 18;
        const PRIVATE = 1 << 19;
        const LINK_LOCAL = 1 << 20;
        /// A unix socket, by path or abstract.
        const UNIX = 1 << 21;
        /// The sandbox has read a secret file.
        const AFTER_SECRET = 1 << 22;
        /// Another name for a guarded path: where its symlink leads, a hard link to it, or under `core.hooksPath`.
        const ALIAS = 1 << 23;
        /// The file was moved aside, and one of the sandbox's own has taken its name.
        const REPLACED = 1 << 24;
        /// A FIFO, or a socket that nobody listens on.
        const NO_CONTENT = 1 << 25;
        /// The floor does not grant this use of the path. Only a rule that names this fact matches such an action.
        const OUTSIDE = 1 << 26;
        /// Outside, but in the working tree that holds the workspace.
        const SAME_REPOSITORY = 1 << 27;
        /// One of a few small files that git ignored when the run began, and neither a secret nor a database.
        const SMALL_IGNORED = 1 << 28;
        /// The user already has these bytes at this path. Of a login: the sandbox has been allowed one there before.
        const KNOWN = 1 << 29;
        /// The listener is a UDP socket that binds a port.
        const UDP = 1 << 30;
        /// A request that changes nothing: a `GET`, `HEAD` or `OPTIONS` with no body, a git fetch or a GraphQL query.
        const READ_ONLY = 1 << 31;
        /// Nothing proves that the ref keeps the commits that it has.
        const FORCED = 1 << 32;
        const DELETES_REF = 1 << 33;
        /// A request's body, a push's refs or what a signature is for had to be known and could not be.
        const UNREAD = 1 << 34;
        /// The request opens a WebSocket, whose messages are not judged.
        const WEBSOCKET = 1 << 35;
        /// The connection is to the user's own proxy, for a host that is not opened.
        const PROXY = 1 << 36;
        /// The request makes a model work, and counts against the agent's budget.
        const METERED = 1 << 37;
        /// The signature would log in to a server.
        const LOGIN = 1 << 38;
    }
}

impl Facts {
    /// Each makes a request or a push another question than the same one without it.
    pub const REQUEST_HAZARDS: Self = Self::FORCED.union(Self::DELETES_REF).union(Self::UNREAD).union(Self::WEBSOCKET);

    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase().replace('_', "-"))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().iter().zip(Self::all().names()).find_map(|(fact, known)| (known == name).then_some(fact))
    }
}

impl Serialize for Facts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.names())
    }
}

impl<'de> Deserialize<'de> for Facts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<String>::deserialize(deserializer)?
            .iter()
            .map(|name| Self::named(name).ok_or_else(|| de::Error::custom(format_args!("unknown fact {name:?}"))))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_are_stored_by_name() {
        let facts = Facts::OWN | Facts::BUILD_PRODUCT;
        assert_eq!(serde_json::to_string(&facts).unwrap(), r#"["own","build-product"]"#);
        assert_eq!(serde_json::from_str::<Facts>(r#"["build-product","own"]"#).unwrap(), facts);
        assert!(serde_json::from_str::<Facts>(r#"["OWN"]"#).is_err());
    }
}
