//! The authorities that the user trusts: to check real servers against, and to hand to the sandbox with ours added.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use crate::Authority;

#[derive(Clone, Debug, Default)]
pub struct Roots(BTreeSet<Vec<u8>>);

impl Roots {
    /// Takes the certificates of a PEM file, and nothing else: it may hold a key too.
    pub fn add(&mut self, pem: &[u8]) {
        let text = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        self.0.extend(CertificateDer::pem_slice_iter(text).flatten().map(|certificate| certificate.to_vec()));
    }

    /// These and the sandbox's own, as PEM.
    pub fn bundle(&self, ours: &Authority) -> String {
        let blocks = Vec::from_iter(self.with(ours).map(|certificate| Pem::new("CERTIFICATE", certificate)));
        pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF))
    }

    /// The same as a Java key store, with Java's usual password.
    pub fn java_store(&self, ours: &Authority) -> Vec<u8> {
        const HEADER: [u32; 2] = [0xfeed_feed, 2];
        const TRUSTED_CERTIFICATE: u32 = 2;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let count = self.with(ours).count() as u32;
        let mut store = Vec::from_iter(HEADER.into_iter().chain([count]).flat_map(u32::to_be_bytes));
        for (number, certificate) in self.with(ours).enumerate() {
            let (alias, date, length) = (text(&number.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
            let entry = [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, certificate];
            store.extend(entry.concat());
        }
        let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
        let seal = digest::digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
        [&store, seal.as_ref()].concat()
    }

    pub(crate) fn client(self) -> Result<ClientConfig> {
        let (provider, mut store) = (Arc::new(crate::provider()), RootCertStore::empty());
        store.add_parsable_certificates(self.0.iter().map(|root| CertificateDer::from(root.as_slice())));
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(&provider)).build();
        let chains =
            chains.context("this host trusts no authority; install `ca-certificates`, or set SSL_CERT_FILE")?;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(Verifier { chains, roots: self })).with_no_client_auth())
    }

    fn with<'a>(&'a self, ours: &'a Authority) -> impl Iterator<Item = &'a [u8]> {
        [ours.certificate().as_ref()].into_iter().chain(self.0.iter().map(Vec::as_slice))
    }
}

/// As OpenSSL does, it also accepts a server whose own certificate is one of the roots.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    roots: Roots,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // That it is an authority's. A wrong date has an error of its own, which comes first.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.0.contains(leaf.as_ref()) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// As `openssl req -x509` makes one.
    fn self_signed(name: &str, until: i32) -> (rcgen::Certificate, KeyPair) {
        let (mut parameters, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        (parameters.is_ca, parameters.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(until, 1, 1));
        (parameters.self_signed(&key).unwrap(), key)
    }

    #[test]
    fn a_key_beside_a_certificate_stays_out_of_the_bundle() {
        let ((certificate, key), mut roots) = (self_signed("a.test", 3000), Roots::default());
        roots.add(format!("\u{feff}{}{}", certificate.pem(), key.serialize_pem()).replace('\n', "\r\n").as_bytes());
        let bundle = roots.bundle(&Authority::new("test").unwrap());
        assert!(bundle.contains(&certificate.pem()) && bundle.matches("BEGIN").count() == 2, "{bundle}");
    }

    #[test]
    fn a_self_signed_server_is_trusted_under_its_name_while_it_lasts() {
        let [good, old, unknown] = [3000, 2001, 3000].map(|until| self_signed("a.test", until).0);
        let (mut roots, mut store) = (Roots::default(), RootCertStore::empty());
        roots.add((good.pem() + &old.pem()).as_bytes());
        store.add_parsable_certificates([good.der().clone(), old.der().clone()]);
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), crate::provider().into());
        let verifier = Verifier { chains: chains.build().unwrap(), roots };
        let accepted =
            [(&good, "a.test"), (&good, "b.test"), (&old, "a.test"), (&unknown, "a.test")].map(|(leaf, name)| {
                verifier.verify_server_cert(leaf.der(), &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
            });
        assert_eq!(accepted, [true, false, false, false]);
    }
}
