-- The sums over each dataset's log.

CREATE OR REPLACE VIEW knn._log_totals WITH (security_barrier) AS
SELECT d.uuid AS dataset, (
    SELECT ROW(coalesce(sum(added), 0), coalesce(sum(removed), 0), coalesce(sum(changed), 0), coalesce(sum(varied), 0))::knn._write_counts
    FROM knn._log WHERE dataset = d.uuid) AS totals
FROM knn._datasets d
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation) OR NOT row_security_active('knn._log'::regclass);
GRANT SELECT ON knn._log_totals TO PUBLIC;
