-- Whether the entry is for a user's write, which a refresh would undo. A refresh clears it in the entries before its own.
ALTER TABLE knn._log ADD is_edit boolean NOT NULL DEFAULT true;

-- A dataset's last refresh is the transaction that last switched its triggers on, unless that was a refit's.
WITH refreshes AS (
    SELECT l.dataset, min(l.number) AS number
    FROM knn._log l JOIN knn._datasets d ON d.uuid = l.dataset
    JOIN pg_trigger t ON t.tgrelid = d.relation AND t.tgname = '_knn_insert' AND t.xmin = l.xid::xid
    WHERE l.ids IS NULL AND l.changed = 0 AND NOT l.pruned
        AND NOT EXISTS (SELECT FROM knn._fits f WHERE f.dataset = l.dataset AND f.xid = l.xid AND f.snapshot IS NOT NULL)
    GROUP BY l.dataset
)
UPDATE knn._log l SET is_edit = false FROM refreshes r WHERE l.dataset = r.dataset AND l.number <= r.number;

DROP FUNCTION IF EXISTS knn._changes(text, pg_snapshot), knn._space_changed(text);
