"""Finds the items that are fees or accounting adjustments, such as postage, from their titles and ids."""

import duckdb
import pyarrow as pa

# The patterns match whole texts, in lowercase, with single spaces in place of punctuation.
_SERVICE = "postage|shipping|carriage|freight|delivery|packing|packaging|handling"
_SERVICE_LEVEL = "next day|same day|standard|express|expedited|overnight|priority|international|flat rate|free|uk"
_CHARGE = "fees?|charges?|surcharges?|costs?"
_CHARGED_FOR = "bank|service|payment|card|credit card|paypal|transaction|processing|restocking|cod|small order"
# No product has such a title, whatever its id.
_CERTAIN_TITLE = "|".join(
    [
        "postage|shipping|surcharge|sales tax|bad debt|(manual|price|rounding|balance) adjustment",
        f"(({_SERVICE_LEVEL}) )+(postage|shipping|carriage|freight|delivery)",
        f"(({_SERVICE_LEVEL}) )*({_SERVICE}|{_CHARGED_FOR}) ({_CHARGE})",
        f"({_SERVICE}|post) (and )?({_SERVICE})( ({_CHARGE}))?",
        "versandkosten|verzendkosten|frais de (port|livraison)|gastos de envío|spese di spedizione",
    ]
)
# A product may have such a title, so its id must also be atypical.
_LIKELY_TITLE = "|".join(
    [
        rf"(\pL+ ){{0,3}}(postage|shipping|carriage|freight|delivery|handling|{_CHARGE})",
        r"(\pL+ ){0,3}(commission|discount|adjustment|refund|rounding|tax|vat|gratuity)",
        r"(adjust|adjustment|postage|shipping to|delivery to|discount code)( \pL+){0,3}",
        "manual|manual entry|samples|tip|coupon|packing|packaging|porto|versand|livraison|envío",
    ]
)
_FEE_CODE = r"(post|postage|ship|shipping|frt|freight|carriage|delivery|fee|adj|adjust|discount|tax|vat)"


def create_item_titles_table(db: duckdb.DuckDBPyConnection, catalogue_titles: pa.Table) -> None:
    """Create the table `item_titles`, with the `id` and `title` of each item that has a kept event.

    Args:
        db: The database that has `item_counts` and `classified_events`.
        catalogue_titles: The catalogue's `id` and `title`. Any other item gets its most frequent title in the log.
    """
    db.register("catalogue_titles", catalogue_titles)
    db.execute(
        """
        CREATE TABLE item_titles AS
        SELECT id, coalesce(catalogue_titles.title, log_titles.title) AS title
        FROM (SELECT id FROM item_counts WHERE is_kept) LEFT JOIN catalogue_titles USING (id) LEFT JOIN (
            SELECT id, first(title ORDER BY row_count DESC, title) AS title FROM (
                SELECT item_id AS id, title, count(*) AS row_count FROM classified_events
                WHERE title IS NOT NULL AND reason IS NULL GROUP BY ALL
            ) GROUP BY id
        ) AS log_titles USING (id)
        """
    )


def find_fees(db: duckdb.DuckDBPyConnection) -> dict[str, str | None]:
    """Return the titles, by id, of the fees in the table `item_titles`."""
    rows = db.execute(
        r"""
        WITH items AS (
            SELECT *, length(id) - length(regexp_replace(id, '\d', '', 'g')) AS digit_count,
                trim(regexp_replace(lower(id), '\PL+', ' ', 'g')) AS id_words,
                trim(regexp_replace(lower(coalesce(title, id)), '[^\pL\d]+', ' ', 'g')) AS name
            FROM item_titles
        ), id_shapes AS (
            SELECT *, id_words != '' AND 2 * digit_count < (SELECT median(digit_count) FROM items)
                    AS is_atypical_id,
                regexp_full_match(id_words, $code) AS is_fee_code
            FROM items
        )
        SELECT id, title FROM id_shapes WHERE CASE
            WHEN regexp_full_match(name, $certain) THEN true
            WHEN title IS NULL THEN is_atypical_id AND (is_fee_code OR regexp_full_match(id_words, $likely))
            WHEN is_atypical_id OR is_fee_code
                THEN regexp_full_match(trim(regexp_replace(name, '[\d ]+', ' ', 'g')), $likely)
        END ORDER BY id
        """,
        {"certain": _CERTAIN_TITLE, "likely": _LIKELY_TITLE, "code": _FEE_CODE},
    ).fetchall()
    return dict(rows)
