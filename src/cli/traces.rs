//! OpenTelemetry traces, set up by the standard `OTEL_` variables.

use std::time::Duration;

use anyhow::{Result, ensure};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

use crate::trace::TRACES;

const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Dropping it sends the last spans.
pub struct Traces(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty())
}

/// The setting for traces, or else that for all signals.
fn otlp(name: &str) -> Option<String> {
    variable(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

impl Traces {
    /// `None` unless the variables ask for traces.
    pub fn from_environment() -> Result<Option<Self>> {
        let is_wanted = variable("TRACES_EXPORTER").map_or(otlp("ENDPOINT").is_some(), |name| name == "otlp");
        if !is_wanted || variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let is_supported = otlp("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf");
        ensure!(is_supported, "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf");
        let exporter = SpanExporter::builder().with_http().build()?;
        let mut resource = Resource::builder();
        if variable("SERVICE_NAME")
            .or(variable("RESOURCE_ATTRIBUTES").filter(|it| it.contains("service.name=")))
            .is_none()
        {
            resource = resource.with_service_name("boathook");
        }
        Ok(Some(Self(
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build(),
        )))
    }

    pub fn layer(&self) -> impl Layer<Registry> + use<> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("boathook"));
        layer.with_location(false).with_threads(false).with_filter(Targets::new().with_target(TRACES, Level::INFO))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        _ = self.0.shutdown_with_timeout(FLUSH_LIMIT);
    }
}
