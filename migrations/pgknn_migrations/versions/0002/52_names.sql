-- Plainer names. Each function that is renamed here is referred to by OID, from a trigger, a view or a dataset's
-- own function.

ALTER TABLE knn._datasets RENAME layout TO stored_columns;  -- the table's columns, in its own order
ALTER TABLE knn._datasets RENAME key TO key_name;           -- of the primary key; it changes whenever the columns do
ALTER TABLE knn._datasets RENAME basis TO fit_epoch;        -- rises when other statistics are needed; older epochs' fits are ignored
ALTER TABLE knn._datasets RENAME origin TO provenance;      -- the source and notes, which may quote rows
ALTER TABLE knn._fits RENAME basis TO fit_epoch;
ALTER VIEW IF EXISTS knn._readable RENAME layout TO stored_columns;
ALTER VIEW IF EXISTS knn._readable RENAME key TO key_name;
ALTER VIEW IF EXISTS knn._readable RENAME origin TO provenance;
ALTER TYPE knn._write RENAME ATTRIBUTE culprit TO bad_value;

DO $$ BEGIN
    IF to_regprocedure('knn._settle(uuid)') IS NOT NULL THEN  -- a new database has no functions yet
        ALTER FUNCTION knn._with_present_labels RENAME TO _with_current_labels;
    END IF;
END $$;
