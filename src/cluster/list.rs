//! Lists objects in pages of bounded size, so that a list takes little memory however large its objects are.

use futures::AsyncReadExt;
use kube::{
    Api, Resource,
    api::ListParams,
    core::{ListMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{error::ApiError, request::patiently};

/// A decoded object takes several times the memory of its text.
const MAX_PAGE_OBJECTS: u32 = 100;
const MAX_PAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// The text of one page, or `None` if a page of several objects is too large.
async fn read_page<K: Resource + Clone>(api: &Api<K>, parameters: &ListParams) -> kube::Result<Option<Vec<u8>>> {
    let request = Request::new(api.resource_url()).list(parameters).map_err(kube::Error::BuildRequest)?;
    let body = api.clone().into_client().request_stream(request).await?;
    let most = if parameters.limit == Some(1) { u64::MAX } else { MAX_PAGE_BYTES as u64 };
    let mut body = std::pin::pin!(body.take(most));
    let mut text = Vec::new();
    body.read_to_end(&mut text).await.map_err(kube::Error::ReadEvents)?;
    Ok((body.limit() > 0).then_some(text))
}

/// Gives each object to `take`, decoded as `T`. Returns the list's resourceVersion.
pub(super) async fn list_each<K: Resource + Clone, T: DeserializeOwned>(
    api: &Api<K>,
    mut parameters: ListParams,
    mut take: impl FnMut(T),
) -> Result<String, ApiError> {
    let mut limit = MAX_PAGE_OBJECTS;
    loop {
        parameters.limit = Some(limit);
        let Some(text) = patiently(|| read_page(api, &parameters)).await? else {
            limit = limit.div_ceil(4);
            continue;
        };
        if text.len() < MAX_PAGE_BYTES / 3 {
            limit = MAX_PAGE_OBJECTS.min(limit * 2);
        }
        let page: Page<T> = serde_json::from_slice(&text).map_err(kube::Error::SerdeError)?;
        drop(text);
        page.items.into_iter().flatten().for_each(&mut take);
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// Keeps what `convert` makes of each object, if anything.
pub async fn list_converted<K: Resource + Clone + DeserializeOwned, T>(
    api: &Api<K>,
    parameters: ListParams,
    mut convert: impl FnMut(&K) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    list_each(api, parameters, |object: K| all.extend(convert(&object))).await?;
    Ok(all)
}

pub async fn list_all<K: Resource + Clone + DeserializeOwned>(api: &Api<K>) -> Result<Vec<K>, ApiError> {
    let mut all = Vec::new();
    list_each(api, ListParams::default(), |object| all.push(object)).await?;
    Ok(all)
}
