package inspect

import (
	"ingest/internal/config"
	"ingest/internal/record/decode"
)

// CheckKeyColumn is the config.KeyCheck of the decoders. It goes by the declared columns alone, so it needs no table.
func CheckKeyColumn(cfg config.Table, column string) error {
	if err := decode.CheckKeyName(column, decode.RowFilter(cfg)); err != nil {
		return err
	}
	declared, _ := decode.Extend(nil, 0, cfg.Schema)
	_, err := decode.Fields(declared).FindKey(column)
	return err
}
