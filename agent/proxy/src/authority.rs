//! One sandbox's certificate authority. Its key never leaves this process's memory.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{CipherSuite, ServerConfig, pki_types::CertificateDer};
use time::{Duration, OffsetDateTime};

/// Under a wildcard, a sandbox chooses the names.
const MOST_CACHED: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<HashMap<String, ServerConfig>>,
}

impl Authority {
    pub fn new(sandbox: &str) -> Result<Self> {
        let mut root = parameters(&format!("syshold sandbox {sandbox}"), Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(root, KeyPair::generate()?)?, issued: Mutex::default() })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    /// What it takes to pass for a name or an address.
    pub(crate) fn server(&self, host: &str) -> Result<ServerConfig> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = issued.get(host) {
            return Ok(config.clone());
        }
        // Python 3.13 checks as RFC 5280 says, and wants the usages and both key identifiers.
        let mut leaf = parameters("opened by syshold", vec![host.to_owned()])?;
        (leaf.is_ca, leaf.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.into()];
        // These bytes never leave the host, so the quickest cipher serves.
        let mut provider = crate::provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.ignore_client_order = true;
        if issued.len() == MOST_CACHED {
            issued.clear();
        }
        issued.insert(host.to_owned(), config.clone());
        Ok(config)
    }
}

fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams> {
    let (mut parameters, now) = (CertificateParams::new(names)?, OffsetDateTime::now_utc());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, subject);
    (parameters.not_before, parameters.not_after) = (now - Duration::days(1), now + Duration::days(365));
    Ok(parameters)
}
